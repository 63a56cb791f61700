"""The client for asyncio."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Any, Generic, TypeVar

import grpc
from google.protobuf.message import Message

from baton import v1
from baton._channel import DEFAULT_ADDRESS, Tls, as_baton_error, channel_options, credentials, metadata, path

_Response = TypeVar("_Response", bound=Message)


class AsyncStream(Generic[_Response]):
    """The messages of a call. Leaving a loop over it, or an `async with` block, cancels the call."""

    def __init__(self, call: grpc.aio.UnaryStreamCall[Any, _Response]) -> None:
        self._call = call
        self._messages = aiter(call)
        self._closed = False

    async def __aiter__(self) -> AsyncIterator[_Response]:
        try:
            while (message := await anext(self, None)) is not None:
                yield message
        finally:
            self.close()

    async def __anext__(self) -> _Response:
        if self._closed:
            raise StopAsyncIteration
        with as_baton_error():
            return await anext(self._messages)

    def close(self) -> None:
        """Cancels the call, unless it has ended."""
        self._closed = True
        self._call.cancel()

    async def __aenter__(self) -> AsyncStream[_Response]:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()


class AsyncClient:
    """As `Client`, for asyncio. Make it inside the event loop that will use it."""

    def __init__(self, address: str = DEFAULT_ADDRESS, *, api_key: str | None = None, tls: Tls | None = None) -> None:
        self._metadata = metadata(api_key)
        if tls is None:
            self._channel = grpc.aio.insecure_channel(address, channel_options(tls))
        else:
            self._channel = grpc.aio.secure_channel(address, credentials(tls), channel_options(tls))

    def chat(self, request: v1.ChatRequest, *, timeout: float | None = None) -> AsyncStream[v1.ChatResponse]:
        """Streams the reply to a conversation."""
        return self._stream(request, v1.ChatResponse, timeout)

    def complete(
        self, request: v1.CompleteRequest, *, timeout: float | None = None
    ) -> AsyncStream[v1.CompleteResponse]:
        """Streams the continuation of a prompt, which goes in as it is."""
        return self._stream(request, v1.CompleteResponse, timeout)

    async def embed(self, request: v1.EmbedRequest, *, timeout: float | None = None) -> v1.EmbedResponse:
        """Turns texts into vectors."""
        return await self._unary(request, v1.EmbedResponse, timeout)

    async def tokenize(self, request: v1.TokenizeRequest, *, timeout: float | None = None) -> v1.TokenizeResponse:
        """Gives the tokens that a prompt or a conversation makes."""
        return await self._unary(request, v1.TokenizeResponse, timeout)

    async def detokenize(self, request: v1.DetokenizeRequest, *, timeout: float | None = None) -> v1.DetokenizeResponse:
        """Gives the text that tokens spell."""
        return await self._unary(request, v1.DetokenizeResponse, timeout)

    async def list_models(self, *, timeout: float | None = None) -> v1.ListModelsResponse:
        """Lists the models on the server, loaded or not."""
        return await self._unary(v1.ListModelsRequest(), v1.ListModelsResponse, timeout)

    async def show_model(self, request: v1.ShowModelRequest, *, timeout: float | None = None) -> v1.ShowModelResponse:
        """Describes one model and its settings."""
        return await self._unary(request, v1.ShowModelResponse, timeout)

    def pull_model(
        self, request: v1.PullModelRequest, *, timeout: float | None = None
    ) -> AsyncStream[v1.PullModelResponse]:
        """Downloads a model. Leaving the stream before its end stops the download."""
        return self._stream(request, v1.PullModelResponse, timeout)

    def create_model(
        self, request: v1.CreateModelRequest, *, timeout: float | None = None
    ) -> AsyncStream[v1.CreateModelResponse]:
        """Stores a model with settings of its own. Leaving the stream before its end cancels that."""
        return self._stream(request, v1.CreateModelResponse, timeout)

    async def copy_model(self, request: v1.CopyModelRequest, *, timeout: float | None = None) -> v1.CopyModelResponse:
        """Gives a model a second name."""
        return await self._unary(request, v1.CopyModelResponse, timeout)

    async def delete_model(
        self, request: v1.DeleteModelRequest, *, timeout: float | None = None
    ) -> v1.DeleteModelResponse:
        """Removes a model from the store, and unloads it."""
        return await self._unary(request, v1.DeleteModelResponse, timeout)

    def load_model(
        self, request: v1.LoadModelRequest, *, timeout: float | None = None
    ) -> AsyncStream[v1.LoadModelResponse]:
        """Loads a model ahead of its first request. The stream ends when the model can answer."""
        return self._stream(request, v1.LoadModelResponse, timeout)

    async def unload_model(
        self, request: v1.UnloadModelRequest, *, timeout: float | None = None
    ) -> v1.UnloadModelResponse:
        """Unloads a model once its running requests have finished."""
        return await self._unary(request, v1.UnloadModelResponse, timeout)

    async def get_cluster(self, *, timeout: float | None = None) -> v1.GetClusterResponse:
        """Describes the workers, their links and the loaded models."""
        return await self._unary(v1.GetClusterRequest(), v1.GetClusterResponse, timeout)

    def watch_cluster(self, *, timeout: float | None = None) -> AsyncStream[v1.WatchClusterResponse]:
        """Streams the cluster's state: now, and after each change."""
        return self._stream(v1.WatchClusterRequest(), v1.WatchClusterResponse, timeout)

    async def pause_worker(
        self, request: v1.PauseWorkerRequest, *, timeout: float | None = None
    ) -> v1.PauseWorkerResponse:
        """Takes a worker's devices out of use."""
        return await self._unary(request, v1.PauseWorkerResponse, timeout)

    async def resume_worker(
        self, request: v1.ResumeWorkerRequest, *, timeout: float | None = None
    ) -> v1.ResumeWorkerResponse:
        """Lends a paused worker's devices again."""
        return await self._unary(request, v1.ResumeWorkerResponse, timeout)

    async def close(self) -> None:
        """Cancels the calls that are running, and closes the connection."""
        await self._channel.close()

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _unary(self, request: Message, response: type[_Response], timeout: float | None) -> _Response:
        call = self._channel.unary_unary(path(request, response), type(request).SerializeToString, response.FromString)
        with as_baton_error():
            return await call(request, timeout=timeout, metadata=self._metadata)

    def _stream(self, request: Message, response: type[_Response], timeout: float | None) -> AsyncStream[_Response]:
        call = self._channel.unary_stream(path(request, response), type(request).SerializeToString, response.FromString)
        return AsyncStream(call(request, timeout=timeout, metadata=self._metadata))
