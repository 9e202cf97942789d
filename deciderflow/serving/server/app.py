"""The routes."""

from collections.abc import Callable, Sequence
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from deciderflow.core.errors import UserError
from deciderflow.models.answers import Asked
from deciderflow.serving.model import Model
from deciderflow.serving.server import protocol
from deciderflow.serving.server.batching import Answers, Batcher
from deciderflow.serving.server.bodies import BodyReader, parse_body
from deciderflow.serving.server.champion import Served
from deciderflow.serving.server.middleware import OPEN_ROUTE, CountRequests, RequireKey, ServerMetrics
from deciderflow.serving.server.protocol import InvalidRequest, error_response, json_response
from deciderflow.serving.server.traffic_log import TrafficLog

BYTES_PER_RECORD = 16_384  # a larger body takes as much more of the queue, which bounds its memory
REFUSALS: dict[int | str, dict[str, Any]] = {
    401: {"description": "The bearer key is missing or wrong."},
    408: {"description": "The request stopped arriving."},
    413: {"description": "The request is past a limit."},
    422: {"description": "The request is invalid. `detail` names the fields."},
    503: {"description": "The server is full. `Retry-After` says when to come back."},
}


def create_app(served: Served, key: str = "", traffic: TrafficLog | None = None) -> FastAPI:
    # The documentation pages would load scripts from another host.
    app = FastAPI(title="deciderflow", version="1", docs_url=None, redoc_url=None)
    bodies, batcher = BodyReader(), Batcher()
    metrics = ServerMetrics(lambda: batcher.queued)
    if key:
        app.add_middleware(RequireKey, key=key)
    app.add_middleware(CountRequests, metrics=metrics)

    @app.exception_handler(HTTPException)
    async def refuse(_: Request, error: HTTPException) -> Response:
        return error_response(error)

    async def answer(
        request: Request, model: Model, records: Sequence[Asked], weight: int, render: Callable[[Answers], Any]
    ) -> Response:
        def finish(answers: Answers) -> Response:
            if traffic:
                traffic.add(model.version, records, answers)
            metrics.count_answers(model.version or "none", answers)
            return json_response(render(answers))

        try:
            # Once the body is read, the next message says that the client has left.
            response: Response = await batcher.answer(model, records, finish, weight, request.receive)
        except UserError as error:
            raise InvalidRequest(((), str(error))) from None
        return response

    @app.post("/v1/systemone", **_described(protocol.SystemOneRequest, protocol.SystemOneResponse))
    async def system_one(request: Request) -> Response:
        """decider-ai's request and response. Each answer also has `x_clears`."""
        body, model = await bodies.read(request), served.model
        asked = protocol.read_system_one(model, parse_body(body, protocol.SystemOneRequest))
        return await answer(
            request,
            model,
            [asked],
            max(len(asked[1]), len(body) // BYTES_PER_RECORD),
            lambda answers: model.render(asked, answers[0], "x_clears") | {"x_version": model.version},
        )

    @app.post("/v1/predict", **_described(protocol.PredictRequest, protocol.PredictResponse))
    async def predict(request: Request) -> Response:
        """Answer the trained questions for each record."""
        body, model = await bodies.read(request), served.model
        records = protocol.read_predict(model, parse_body(body, protocol.PredictRequest))
        return await answer(
            request,
            model,
            records,
            max(1, len(records), len(body) // BYTES_PER_RECORD),
            lambda answers: {
                "version": model.version,
                "predictions": [{name: each._asdict() for name, each in found.items()} for found in answers],
            },
        )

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

    @app.get(OPEN_ROUTE)
    async def health() -> Response:
        """Answers once the model is ready. It needs no key."""
        return json_response({"ok": True, "status": "ok", "version": served.model.version})

    @app.get("/metrics")
    async def prometheus() -> Response:
        """Requests, latency and the share of answers that clear, for Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app


def _described(takes: type[BaseModel], gives: type[BaseModel]) -> dict[str, Any]:
    """A route reads its own body, so FastAPI must be told what that is."""
    body = {"required": True, "content": {"application/json": {"schema": takes.model_json_schema()}}}
    return {"response_model": gives, "responses": REFUSALS, "openapi_extra": {"requestBody": body}}
