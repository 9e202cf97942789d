"""What every page shares: rendering, forms, error pages, signing in, and the description of the routes."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import FileResponse, HTMLResponse, RedirectResponse

from deciderflow.core.html import STYLE_FILE, percent, templates
from deciderflow.core.text import as_text, counted
from deciderflow.serving.server.access import API, OWNER_SECONDS, REFUSALS, Access, cookie_name
from deciderflow.serving.server.champion import Served
from deciderflow.serving.server.protocol import BodyReader, error_response

if TYPE_CHECKING:
    from deciderflow.serving.examples import Examples
    from deciderflow.serving.review import Reviewer

FOLDER = Path(__file__).parent
TEMPLATES = FOLDER / "templates", FOLDER.parents[1] / "evaluation"  # the first page has a table of the report's
STATIC = {path.name: path for path in (STYLE_FILE, *FOLDER.glob("*.js"))}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
TITLES = {401: "Sign in", 403: "Not allowed", 404: "No such page", 503: "This cannot be shown just now"}
NEEDS_REVIEW = "This page needs the server to keep its decisions. Stop it, and start it as: deciderflow serve --review"
REVIEWER_SECONDS = 400 * 86_400  # the longest that a browser keeps a cookie


@dataclass
class Site:
    served: Served
    access: Access
    bodies: BodyReader
    reviewer: "Reviewer | None" = None
    examples: "Examples | None" = None

    def fragment(self, name: str, **values: Any) -> str:
        helpers = {"percent": percent, "counted": counted, "as_text": as_text, "moment": moment}
        return templates(*TEMPLATES).get_template(f"{name}.html.jinja").render(helpers | values)

    def page(self, request: HTTPConnection, name: str, code: int = 200, **values: Any) -> Response:
        visitor, reviews = request.state.visitor, self.reviewer is not None
        links = {"/": "Overview"} if self.served.status else {}
        links |= ({"/review": "Review", "/decisions": "Decisions"} if reviews else {}) | {"/try": "Try", "/docs": "API"}
        links = {path: title for path, title in links.items() if visitor.may_reach(path)}
        shared = {"visitor": visitor, "links": links, "path": request.scope["path"], "reviews": reviews}
        return HTMLResponse(self.fragment(name, **shared, **values), code, HEADERS)

    def refuse(self, request: HTTPConnection, error: HTTPException) -> Response:
        """In JSON for a program, and as a page for a person."""
        path, role, code = request.scope["path"], request.state.visitor.role, error.status_code
        if API.fullmatch(path) or request.headers.get("content-type") == "application/json":
            return error_response(error)
        if path == "/" and role in ("reviewer", "client") and request.scope["method"] == "GET":
            return redirect("/review" if role == "reviewer" else "/try")
        message = error.detail
        if code == 404 and message == "Not Found":
            is_off = self.reviewer is None and path.startswith(("/review", "/decisions"))
            message = NEEDS_REVIEW if is_off else "Nothing is at this address."
        elif message == REFUSALS["stranger"][1]:
            message = "To label messages, open the personal link that you were sent. The owner signs in with the key."
        title, asks_key = TITLES.get(code, "That did not work"), code == 401 and bool(self.access.key)
        response = self.page(request, "refusal", code, title=title, message=message, asks_key=asks_key)
        response.headers.update(error.headers or {})
        return response

    async def form(self, request: Request) -> dict[str, str]:
        """A browser sends a line break as two characters."""
        fields = parse_qsl((await self.bodies.read(request)).decode(errors="replace"), keep_blank_values=True)
        return {name: value.replace("\r\n", "\n") for name, value in fields}


def redirect(path: str) -> Response:
    return RedirectResponse(path, 303, HEADERS)


def moment(seconds: float, pattern: str = "%-d %b %Y, %H:%M UTC") -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime(pattern)


def add_shared_routes(router: APIRouter, site: Site) -> None:
    def signed_in(request: Request, path: str, cookie: str, seconds: int) -> Response:
        response, is_secure = redirect(path), request.headers.get("x-forwarded-proto") == "https"
        response.set_cookie(cookie_name(request), cookie, seconds, httponly=True, secure=is_secure)
        return response

    @router.get("/static/{name}")
    def static(name: str) -> Response:
        if name not in STATIC:
            raise HTTPException(404)
        return FileResponse(STATIC[name], headers={"Cache-Control": "no-cache"})

    @router.post("/sign-in")
    async def sign_in(request: Request) -> Response:
        if not site.access.is_key((await site.form(request)).get("key", "").encode()):
            raise HTTPException(401, "That is not this server's key.")
        return signed_in(request, "/", site.access.owners_cookie(), OWNER_SECONDS)

    @router.post("/sign-out")
    def sign_out(request: Request) -> Response:
        return signed_in(request, "/", "", 0)

    @router.get("/invite/{secret}")
    async def accept_invitation(request: Request, secret: str) -> Response:
        if site.reviewer is None:
            raise HTTPException(404, NEEDS_REVIEW)
        if not await run_in_threadpool(site.access.holder_of, secret):
            raise HTTPException(*REFUSALS["revoked"])
        return signed_in(request, "/review", secret, REVIEWER_SECONDS)

    @router.get("/docs")
    def docs(request: Request) -> Response:
        return site.page(request, "docs", api=request.app.openapi(), has_key=bool(site.access.key))
