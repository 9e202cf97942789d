"""What every request passes: the key, and the clock. Plain ASGI, which costs a request microseconds."""

import hmac
import os
import time

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deciderflow.api.server.errors import error_response
from deciderflow.api.server.metrics import ServerMetrics

KEY_VARIABLE = "DECIDERFLOW_API_KEY"
OPEN_ROUTE = "/health"


class RequireKey:
    def __init__(self, app: ASGIApp, key: str) -> None:
        self._app, self._key = app, os.fsencode(key)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and scope["path"] != OPEN_ROUTE:
            scheme, _, key = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(key.strip(), self._key):
                message = "Send the server's key, as `Authorization: Bearer KEY`."
                app = error_response(HTTPException(401, message, {"WWW-Authenticate": "Bearer"}))
        await app(scope, receive, send)


class CountRequests:
    def __init__(self, app: ASGIApp, metrics: ServerMetrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting)
        finally:
            route = getattr(scope.get("route"), "path", "other")
            self._metrics.count_request(route, status, time.perf_counter() - started)
