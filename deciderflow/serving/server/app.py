"""The API's routes, and the clock that /metrics shows."""

import time
from collections import Counter as Counts
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastapi import FastAPI, Request, Response
from fastapi.exception_handlers import request_validation_exception_handler
from fastapi.exceptions import RequestValidationError
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deciderflow.core.errors import TransientError, UserError
from deciderflow.serving.model import Model
from deciderflow.serving.pages.routes import page_routes
from deciderflow.serving.pages.site import Site
from deciderflow.serving.server import protocol
from deciderflow.serving.server.access import API, Access, Gate
from deciderflow.serving.server.batching import Answers, Batcher
from deciderflow.serving.server.champion import Served
from deciderflow.serving.server.protocol import BodyReader, InvalidRequest, Read, json_response
from deciderflow.serving.server.traffic_log import TrafficLog

if TYPE_CHECKING:
    from deciderflow.serving.review import Reviewer

LATENCIES = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
BYTES_PER_RECORD = 16_384  # a larger body takes as much more of the queue, which bounds its memory
REFUSALS: dict[int | str, dict[str, Any]] = {
    401: {"description": "The bearer key is missing or wrong."},
    408: {"description": "The request stopped arriving."},
    413: {"description": "The request is past a limit."},
    422: {"description": "The request is invalid. `detail` names the fields."},
    503: {"description": "The server is full. `Retry-After` says when to come back."},
}


def create_app(
    served: Served,
    key: str = "",
    traffic: TrafficLog | None = None,
    reviewer: "Reviewer | None" = None,
    *,
    log_file: Path | None = None,
) -> FastAPI:
    # FastAPI's own documentation pages would load scripts from another host.
    app = FastAPI(title="deciderflow", version="1", docs_url=None, redoc_url=None)
    bodies, batcher = BodyReader(), Batcher()
    metrics = _ServerMetrics(lambda: batcher.queued)
    access = Access(key, True, reviewer.holder_of) if reviewer else Access(key)
    site = Site(served, access, bodies, reviewer)
    if reviewer:
        from deciderflow.serving.server import review_routes  # an export does not carry what it imports

        review_routes.add_review_routes(app, reviewer.review, bodies)
        metrics.registry.register(review_routes.CertificateMetrics(reviewer))
    app.add_middleware(Gate, access=access, refuse=site.refuse)
    app.add_middleware(_CountRequests, metrics=metrics)

    @app.exception_handler(HTTPException)
    async def refuse(request: Request, error: HTTPException) -> Response:
        return site.refuse(request, error)

    @app.exception_handler(RequestValidationError)
    async def refuse_query(request: Request, error: RequestValidationError) -> Response:
        if API.fullmatch(request.scope["path"]):
            return await request_validation_exception_handler(request, error)
        return site.refuse(request, HTTPException(422, f"The address is not valid. {error.errors()[0]['msg']}."))

    @app.exception_handler(UserError)
    async def explain_fault(request: Request, error: UserError) -> Response:
        is_ours = (
            isinstance(error, TransientError) or request.method == "GET" or request.scope["path"] == "/review/next"
        )
        return site.refuse(request, HTTPException(503 if is_ours else 422, str(error)))

    @app.exception_handler(Exception)
    async def admit_bug(request: Request, _: Exception) -> Response:
        return site.refuse(
            request, HTTPException(500, "The server met a fault of its own. Its console has the details.")
        )

    async def respond(
        request: Request, model: Model, read: Read, weight: int, render: Callable[[Answers, list[str] | None], Any]
    ) -> Response:
        ids = read.decision_ids(reviewer.id_column) if reviewer else read.ids

        def rendered(answers: Answers) -> tuple[Answers, Any]:
            answers = answers if reviewer else list(map(model.unless_paused, answers))  # review has its own look
            return answers, render(answers, ids)

        def finish(answers: Answers, body: Any) -> Response:
            if traffic:
                traffic.add(model.version, read.asked, answers)
            metrics.count_answers(model.version or "none", answers)
            return json_response(body)

        try:
            # Once the body is read, the next message says that the client has left.
            last_step = rendered if reviewer else lambda answers: finish(*rendered(answers))
            result = await batcher.answer(model, read.asked, last_step, weight, request.receive)
        except UserError as error:
            raise InvalidRequest(((), str(error))) from None
        if reviewer:
            answers, body = result
            answers = await reviewer.decide_soon(
                model, list(zip(ids or [], read.whole, read.asked, answers, strict=True))
            )
            result = finish(answers, protocol.with_clears(body, answers))
        response: Response = result
        return response

    @app.post("/v1/systemone", **_described(protocol.SystemOneRequest, protocol.SystemOneResponse))
    async def system_one(request: Request) -> Response:
        """decider-ai's request and response. Each answer also has `x_clears`."""
        body, model = await bodies.read(request), served.model
        read = protocol.read_system_one(model, body)

        def render(answers: Answers, ids: list[str] | None) -> Any:
            own = {"x_version": model.version} | ({"x_id": ids[0]} if ids else {})
            return model.render(read.asked[0], answers[0], "x_clears") | own

        return await respond(request, model, read, max(len(read.asked[0][1]), len(body) // BYTES_PER_RECORD), render)

    @app.post("/v1/predict", **_described(protocol.PredictRequest, protocol.PredictResponse))
    async def predict(request: Request) -> Response:
        """Answer the trained questions for each record."""
        body, model = await bodies.read(request), served.model
        read = protocol.read_predict(model, body)

        def render(answers: Answers, ids: list[str] | None) -> Any:
            predictions = [{name: answer._asdict() for name, answer in found.items()} for found in answers]
            return {"version": model.version, "predictions": predictions} | ({} if ids is None else {"ids": ids})

        return await respond(request, model, read, max(1, len(read.asked), len(body) // BYTES_PER_RECORD), render)

    @app.get("/v1/models")
    async def models() -> Response:
        """The model in service, with the questions that it was trained on."""
        model = served.model
        entry = {"name": model.name, "description": "A decision model, built by deciderflow."}
        facts = {"release_date": model.written.isoformat(), "x_version": model.version, "x_questions": model.questions}
        return json_response({"models": [entry | facts]})

    @app.get("/v1/status")
    def status() -> Response:
        """What holds now in the workspace, as `deciderflow status --json` gives it."""
        if served.status is None:
            raise HTTPException(404, "This server has one fixed model. Only one that follows a champion has a status.")
        try:
            return json_response(served.status().model_dump())
        except UserError as error:
            raise HTTPException(503, str(error)) from None

    @app.get("/health")
    async def health() -> Response:
        """Answers once the model is ready. It needs no key."""
        return json_response({"ok": True, "status": "ok", "version": served.model.version})

    @app.get("/metrics")
    def prometheus() -> Response:
        """Requests, latency and the share of answers that clear, for Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    # Last, so that a request to the API is not compared with each of them.
    app.include_router(page_routes(site, metrics.answered, log_file))
    return app


def _described(takes: type[BaseModel], gives: type[BaseModel]) -> dict[str, Any]:
    """A route reads its own body, so FastAPI must be told what that is."""
    body = {"required": True, "content": {"application/json": {"schema": takes.model_json_schema()}}}
    return {"response_model": gives, "responses": REFUSALS, "openapi_extra": {"requestBody": body}}


class _ServerMetrics:
    """No label holds a client's text."""

    def __init__(self, queued: Callable[[], int]) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        own: dict[str, Any] = {"namespace": "deciderflow", "registry": self.registry}
        self._requests = Counter("requests", "Requests.", ["route", "status"], **own)
        self._latency = Histogram("request_seconds", "Time to answer a request.", ["route"], buckets=LATENCIES, **own)
        self._answers = Counter("answers", "Answers, by whether they clear.", ["version", "clears"], **own)
        self._share = Gauge("clears_share", "The share of a version's answers that have cleared.", ["version"], **own)
        Gauge("queued_records", "Records waiting for the model.", **own).set_function(queued)
        self._counts: Counts[tuple[str, bool]] = Counts()

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._latency.labels(route).observe(seconds)

    def answered(self, clears: bool) -> int:
        return sum(count for (_, cleared), count in list(self._counts.items()) if cleared == clears)

    def count_answers(self, version: str, answers: Answers) -> None:
        counts = self._counts
        for clears, count in Counts(answer.clears for found in answers for answer in found.values()).items():
            self._answers.labels(version, str(clears).lower()).inc(count)
            counts[version, clears] += count
            self._share.labels(version).set(counts[version, True] / (counts[version, True] + counts[version, False]))


class _CountRequests:
    """Plain ASGI, which costs a request microseconds."""

    def __init__(self, app: ASGIApp, metrics: _ServerMetrics) -> None:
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
