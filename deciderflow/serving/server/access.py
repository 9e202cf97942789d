"""Who sends a request, and whether they may. Every route passes here."""

import hmac
import ipaddress
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from deciderflow.core.errors import UserError

KEY_VARIABLE = "DECIDERFLOW_API_KEY"
OWNER_SECONDS = 30 * 86_400  # until the key is asked for again
API = re.compile(r"/v1/.*|/metrics|/health|/openapi\.json")
PUBLIC = re.compile(r"/health|/static/.*|/sign-(in|out)|/invite/.*")
# What each may reach, beside the public routes. A client is anyone else who reaches a server with `--no-auth`.
REACH = {"reviewer": re.compile(r"/review(/.*)?"), "client": re.compile(rf"{API.pattern}|/try|/docs")}
REFUSALS = {
    "stranger": (401, "Send the server's key, as `Authorization: Bearer KEY`."),
    "revoked": (401, "This link has been revoked or replaced. Ask the person who sent it for a new one."),
    "reviewer": (403, "Your link is for labelling, and opens only the review page."),
    "client": (403, f"From another machine, this page needs a personal link, or a server with {KEY_VARIABLE} set."),
}


class Visitor(NamedTuple):
    role: Literal["owner", "reviewer", "client", "revoked", "stranger"]
    name: str = "owner"
    has_cookie: bool = False

    def may_reach(self, path: str) -> bool:
        own = REACH.get(self.role)
        return self.role == "owner" or bool(PUBLIC.fullmatch(path) or (own and own.fullmatch(path)))


@dataclass(frozen=True)
class Access:
    key: str = ""
    keeps_records: bool = False
    holder_of: Callable[[str], str | None] = lambda secret: None  # the name on an invitation

    def is_key(self, given: bytes) -> bool:
        return bool(self.key) and hmac.compare_digest(given.strip(), os.fsencode(self.key))

    def owners_cookie(self, expires: str = "") -> str:
        """Signed, so that the browser never holds the key, and a new key ends it."""
        expires = expires or str(int(time.time()) + OWNER_SECONDS)
        return f"{expires}.{hmac.new(os.fsencode(self.key), expires.encode(), 'sha256').hexdigest()}"

    async def visitor(self, request: HTTPConnection) -> Visitor:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self.is_key(given.encode("latin-1")):
            return Visitor("owner")
        self._refuse_other_sites(request)
        cookie = request.cookies.get(cookie_name(request), "")
        if signed := re.fullmatch(r"([0-9]{1,12})\.[0-9a-f]{64}", cookie):
            if self.key and int(signed[1]) > time.time() and hmac.compare_digest(cookie, self.owners_cookie(signed[1])):
                return Visitor("owner", has_cookie=True)
        elif cookie and not PUBLIC.fullmatch(request.scope["path"]):
            name = await run_in_threadpool(self.holder_of, cookie)
            return Visitor("reviewer" if name else "revoked", name or "", has_cookie=True)
        return Visitor("stranger" if self.key else "owner" if _is_at_the_machine(request) else "client")

    def _refuse_other_sites(self, request: HTTPConnection) -> None:
        headers, path = request.headers, request.scope["path"]
        # Following a link shows the page to the user, and nothing to the site that has the link.
        follows_link = request.scope["method"] == "GET" and headers.get("sec-fetch-dest") == "document"
        is_foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if "sec-fetch-site" not in headers and "origin" in headers:  # browsers send the former only to secure hosts
            is_foreign = headers["origin"].partition("//")[2] != headers.get("host")
        if is_foreign and not (follows_link and not API.fullmatch(path)):
            raise HTTPException(403, "This server takes no request from another site's page.")
        # A site can also point its own name at this machine, and then read what it likes.
        if self.key or _names_this_machine(request) or not _is_loopback(request.scope["server"][0]):
            return
        # A program behind a proxy may still use the model. No script can take these headers off a browser's request.
        is_browser = ("origin" if request.scope["method"] == "POST" else "accept-language") in headers
        if path != "/health" and (is_browser or self.keeps_records or not API.fullmatch(path)):
            raise HTTPException(403, f"With no key, this server answers only as localhost. Set {KEY_VARIABLE}.")


class Gate:
    """Plain ASGI, which costs a request microseconds. It leaves the visitor in the request's state."""

    def __init__(self, app: ASGIApp, access: Access, refuse: Callable[[HTTPConnection, HTTPException], Response]):
        self._app, self._access, self._refuse = app, access, refuse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app, request = self._app, HTTPConnection(scope)
        request.state.visitor = Visitor("stranger")
        try:
            visitor = request.state.visitor = await self._access.visitor(request)
            if not visitor.may_reach(scope["path"]):
                status, message = REFUSALS[visitor.role]
                raise HTTPException(status, message, {"WWW-Authenticate": "Bearer"} if status == 401 else None)
        except HTTPException as error:
            app = self._refuse(request, error)
        except UserError:  # its words would tell a stranger where the store is
            app = self._refuse(request, HTTPException(503, "Your link cannot be checked just now. Try again shortly."))
        await app(scope, receive, send)


def cookie_name(request: HTTPConnection) -> str:
    """A browser shares cookies between the ports of one host."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"deciderflow{port if port.isdecimal() else ''}"


def _is_at_the_machine(request: HTTPConnection) -> bool:
    """A proxy on this machine passes on what comes from others."""
    is_proxied = any(name in request.headers for name in ("forwarded", "x-forwarded-for", "x-real-ip"))
    return (
        bool(request.client and _is_loopback(request.client.host)) and _names_this_machine(request) and not is_proxied
    )


def _names_this_machine(request: HTTPConnection) -> bool:
    try:
        name = urlsplit(f"//{request.headers.get('host', 'localhost')}").hostname or ""
        return name == "localhost" or _is_loopback(name)
    except ValueError:
        return False


def _is_loopback(address: str) -> bool:
    found = ipaddress.ip_address(address)
    return bool((getattr(found, "ipv4_mapped", None) or found).is_loopback)
