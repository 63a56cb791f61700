"""What both clients need to reach a server: TLS, the key, the calls' paths and their errors."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import grpc
from google.protobuf.message import Message

DEFAULT_ADDRESS = "127.0.0.1:7340"
RESUME_SECONDS = 30.0


class BatonError(Exception):
    """A failed call. Its message is for people, and may end with a line that starts `help: `."""

    code: grpc.StatusCode
    message: str

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True, kw_only=True)
class Tls:
    """TLS settings. Certificates and keys are the contents of PEM files."""

    ca: bytes | None = None
    """The authorities to trust, in place of gRPC's usual ones."""
    certificate: bytes | None = None
    """A certificate chain, for a server that asks who is calling."""
    key: bytes | None = field(default=None, repr=False)
    """The private key of `certificate`."""
    server_name: str | None = None
    """The name that the server's certificate must bear, where it is not the address's host."""

    def __post_init__(self) -> None:
        # gRPC aborts the process on half a pair.
        if (self.certificate is None) != (self.key is None):
            raise ValueError("give both a certificate and its key, or neither")


def credentials(tls: Tls) -> grpc.ChannelCredentials:
    return grpc.ssl_channel_credentials(tls.ca, tls.key, tls.certificate)


def address_list(address: str | Sequence[str]) -> list[str]:
    addresses = [address] if isinstance(address, str) else list(address)
    if not addresses:
        raise ValueError("give at least one address")
    return addresses


def channel_options(tls: Tls | None, servers: int) -> list[tuple[str, int | str]]:
    options: list[tuple[str, int | str]] = [
        # A batch of embeddings is easily larger than the usual limit.
        ("grpc.max_receive_message_length", -1),
        # While a call is open, pings find out a server that has frozen or been cut off.
        ("grpc.keepalive_time_ms", 30_000 if servers == 1 else 5_000),
        ("grpc.http2.ping_timeout_ms", 60_000 if servers == 1 else 5_000),
        ("grpc.http2.max_pings_without_data", 0),
        # A server that is back must be found while a reply can still be resumed.
        ("grpc.max_reconnect_backoff_ms", 2_000),
    ]
    if tls is not None and tls.server_name is not None:
        options.append(("grpc.ssl_target_name_override", tls.server_name))
    return options


def metadata(api_key: str | None) -> tuple[tuple[str, str], ...]:
    return () if api_key is None else (("authorization", f"Bearer {api_key.strip()}"),)


def path(request: Message, response: type[Message]) -> str:
    """The path of the call that answers with `response`. Another call's request would be misread, so it is refused."""
    method = response.__name__.removesuffix("Response")
    if type(request).__name__ != f"{method}Request":
        raise TypeError(f"expected a baton.v1.{method}Request, not {type(request).__name__}")
    return f"/baton.v1.BatonService/{method}"
