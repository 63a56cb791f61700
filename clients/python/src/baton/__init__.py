"""A client for Baton's gRPC API. The messages are in `baton.v1`."""

from baton._async_client import AsyncClient, AsyncStream
from baton._channel import BatonError, Tls
from baton._client import Client, Stream

__all__ = ["AsyncClient", "AsyncStream", "BatonError", "Client", "Stream", "Tls"]
