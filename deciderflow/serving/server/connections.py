"""A connection that is closed when its client stalls. uvicorn times only the pause after a response."""

import asyncio
from typing import Any

import uvicorn
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from deciderflow.serving.server.protocol import error_response

STALL_SECONDS = 10.0
STALL_SECONDS_AT_STOP = 3.0
LEAST_BYTES = 1024  # in that time, so that a trickle is a stall too
IDLE_SECONDS = 75  # longer than clients and proxies keep theirs, or a request may meet a closing connection
STOP_SECONDS = 120  # for the requests in hand


def http_server(app: ASGIApp) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(
            app,
            http=Connection,
            log_level="warning",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=STOP_SECONDS,
        )
    )


def drop_connections(server: uvicorn.Server) -> None:
    """From any thread. Their requests end as if the clients had left."""
    for connection in list(server.server_state.connections):
        connection.loop.call_soon_threadsafe(connection.transport.abort)


class Connection(HttpToolsProtocol):
    """A timer runs whenever the next move is the client's: to send a request, to end it, or to read the response."""

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self._timer: asyncio.TimerHandle | None = None
        self._patience = STALL_SECONDS
        self._receiving = False
        self._received = self._unsent = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch(IDLE_SECONDS)

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        super().data_received(data)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._receiving = True
        self._watch(self._patience)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._receiving = False
        if self.cycle.response_complete:  # refused before it was whole
            self._watch(IDLE_SECONDS)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._watch(self._patience if self._receiving or self.transport.get_write_buffer_size() else IDLE_SECONDS)

    def shutdown(self) -> None:
        super().shutdown()
        self._patience = STALL_SECONDS_AT_STOP
        self._watch(self._patience)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._timer:
            self._timer.cancel()

    def _watch(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._received, self._unsent = 0, self.transport.get_write_buffer_size()
        self._timer = self.loop.call_later(seconds, self._check)

    def _check(self) -> None:
        unsent = self.transport.get_write_buffer_size()
        unanswered = self.cycle is not None and not self.cycle.response_complete
        # A client may send its next request before the last is answered.
        is_our_move = not unsent and unanswered and bool(self.pipeline or not self.cycle.more_body)
        if is_our_move or self._received + self._unsent - unsent >= LEAST_BYTES:
            self._watch(self._patience if self._receiving or unsent else IDLE_SECONDS)
            return
        if self._receiving and not unsent and (unanswered or self.cycle is None or self.cycle.scope is not self.scope):
            self._say_timeout()
        self.transport.abort()

    def _say_timeout(self) -> None:
        response = error_response(HTTPException(408, "The request stopped arriving. Send it again."))
        headers = b"".join(b"%b: %b\r\n" % header for header in [*response.raw_headers, (b"connection", b"close")])
        self.transport.write(STATUS_LINE[408] + headers + b"\r\n" + response.body)
