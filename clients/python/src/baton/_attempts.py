"""One call's attempts: which server each goes to, what it sends, and whether a failure is worth another."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import grpc
from google.protobuf.message import Message

from baton import v1
from baton._channel import BatonError, path

_Channel = TypeVar("_Channel", grpc.Channel, grpc.aio.Channel)
_Response = TypeVar("_Response", bound=Message)
_PAUSE_SECONDS = 0.2


@dataclass
class Servers(Generic[_Channel]):
    """What a client's calls share."""

    channels: Sequence[_Channel]
    metadata: tuple[tuple[str, str], ...]
    resume_within: float
    current: int = 0
    """The index of the server that calls go to first."""
    closed: bool = False


class Attempts(Generic[_Channel, _Response]):
    """A call that has had no answer tries each server once. A reply that has begun tries them until its time is up."""

    def __init__(
        self, servers: Servers[_Channel], request: Message, response: type[_Response], timeout: float | None
    ) -> None:
        self._servers: Servers[_Channel] = servers
        self._server = servers.current
        # The caller may change its own while the reply streams.
        self._request = type(request).FromString(request.SerializeToString())
        self._response = response
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._untried = len(servers.channels) - 1
        self._rest: v1.ResumeRequest | None = None
        self._broke_at: float | None = None
        self._complete = False

    def start(self) -> Any:  # noqa: ANN401 (the two kinds of channel share no type of call)
        """Makes the next attempt. On the wire, a single response is a stream of one message."""
        if self._servers.closed and self._rest is not None:
            raise BatonError(grpc.StatusCode.CANCELLED, "the client was closed")
        request: Message = self._request if self._rest is None else self._rest
        response: type[Message] = self._response if self._rest is None else v1.ResumeResponse
        channel = self._servers.channels[self._server]
        call = channel.unary_stream(path(request, response), type(request).SerializeToString, response.FromString)
        timeout = None if self._deadline is None else self._deadline - time.monotonic()
        return call(request, timeout=timeout, metadata=self._servers.metadata)

    def received(self, message: Message, headers: Iterable[Any] | None) -> _Response:
        """Notes a message, and returns it as the call's own kind."""
        self._untried, self._broke_at = 0, None
        if isinstance(message, v1.ResumeResponse):
            message = message.chat if message.HasField("chat") else message.complete
        if isinstance(message, v1.ChatResponse | v1.CompleteResponse):
            self._rest = self._rest or self._resumption(headers)
            self._complete = message.HasField("usage")
            if self._rest is not None and message.HasField("token"):
                self._rest.choices[message.choice].token_ids.append(message.token.id)
            elif self._rest is not None:
                self._rest.choices[message.choice].closing_messages += 1
        return cast(_Response, message)

    def failed(self, error: grpc.RpcError) -> float | None:
        """The seconds to wait before the next attempt, or None if nothing is missing. Raises if there is to be none."""
        if self._complete:
            return None
        self._rest = self._rest or self._resumption(cast(Any, error).initial_metadata())
        # A new leader has no room until its workers are back.
        too_soon = self._broke_at is not None and error.code() == grpc.StatusCode.FAILED_PRECONDITION
        final = any(key == "baton-final" for key, _ in cast(Any, error.trailing_metadata()) or ())
        if self._rest is not None and self._broke_at is None:
            self._broke_at = time.monotonic()
        has_time = self._broke_at is not None and time.monotonic() - self._broke_at < self._servers.resume_within
        may_pass = (error.code() == grpc.StatusCode.UNAVAILABLE or too_soon) and not final
        if not may_pass or not (has_time or self._untried > 0):
            raise BatonError(error.code(), error.details() or error.code().name) from None
        self._untried -= 1
        self._server = self._servers.current = (self._server + 1) % len(self._servers.channels)
        return _PAUSE_SECONDS if has_time else 0

    def _resumption(self, headers: Iterable[Any] | None) -> v1.ResumeRequest | None:
        """A server that sends no seed cannot resume."""
        request, seed = self._request, dict(tuple(headers or ())).get("baton-seed")
        if seed is None or not isinstance(request, v1.ChatRequest | v1.CompleteRequest):
            return None
        choices = [v1.ReceivedChoice() for _ in range(request.options.choices or 1)]
        if isinstance(request, v1.ChatRequest):
            return v1.ResumeRequest(chat=request, seed=int(seed), choices=choices)
        return v1.ResumeRequest(complete=request, seed=int(seed), choices=choices)


def only(messages: list[_Response]) -> _Response:
    if len(messages) != 1:
        raise BatonError(grpc.StatusCode.INTERNAL, "the server did not answer with one message")
    return messages[0]
