"""What `--review` adds to the server: the routes for checks and labels, and the certificate's metrics."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Annotated, Any, get_args

from fastapi import FastAPI, Query, Request, Response
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from deciderflow.core.errors import UserError
from deciderflow.feedback.reviews import Label, Receipt
from deciderflow.monitoring.live import MOST_CHECKS, Check, Review
from deciderflow.monitoring.question_status import State
from deciderflow.serving.review import Reviewer
from deciderflow.serving.server import protocol
from deciderflow.serving.server.protocol import BodyReader, json_response

FIGURES = {
    "coverage": "The share of decisions that clear now.",
    "cleared": "The decisions that have cleared.",
    "open_checks": "The checks that wait for a label.",
    "error_bound": "The bound on the share of errors among all that has cleared.",
}


class Checks(BaseModel):
    checks: list[Check]


class Labels(BaseModel):
    labels: list[Label]


class _AnyLabels(protocol.TextRequest):
    """Each is checked by itself, so that one mistake loses none of the others."""

    labels: list[Any]


def add_review_routes(app: FastAPI, review: Review, bodies: BodyReader) -> None:
    @app.get("/v1/checks", response_model=Checks)
    def checks(limit: Annotated[int, Query(ge=1, le=MOST_CHECKS)] = 20) -> Response:
        """The next decisions for a person to label, in order, without the model's answers."""
        return json_response({"checks": _with_store(review.checks, limit)}, headers={"Cache-Control": "no-store"})

    schema = Labels.model_json_schema()
    schema["properties"]["labels"]["items"] = schema.pop("$defs")["Label"] | {"properties": _label_fields()}
    body = {"required": True, "content": {"application/json": {"schema": schema}}}

    @app.post("/v1/labels", response_model=Receipt, openapi_extra={"requestBody": body})
    async def labels(request: Request) -> Response:
        """Keep what people have decided. Only a blind label of a check is evidence."""
        given = protocol.parse(await bodies.read(request), _AnyLabels).labels
        if len(given) > protocol.MAX_RECORDS:
            raise HTTPException(413, f"labels: a request may have {protocol.MAX_RECORDS:,}. Send fewer at once.")
        return json_response(await run_in_threadpool(_with_store, review.label, given))


def _label_fields() -> dict[str, Any]:
    """With no reference, which would point outside the route's own schema."""
    fields: dict[str, Any] = Label.model_json_schema()["properties"]
    return fields | {"answers": fields["answers"] | {"additionalProperties": True}}


def _with_store(action: Callable[[Any], Any], argument: Any) -> Any:
    try:
        return action(argument)
    except UserError as error:
        raise HTTPException(503, str(error), {"Retry-After": "5"}) from None


class CertificateMetrics(Collector):
    def __init__(self, reviewer: Reviewer) -> None:
        self._reviewer = reviewer

    def collect(self) -> Iterator[GaugeMetricFamily]:
        questions = None
        with suppress(UserError):
            questions = self._reviewer.status().questions
        is_up = questions is not None and self._reviewer.is_keeping
        yield GaugeMetricFamily("deciderflow_store_up", "Whether the review store takes decisions.", is_up)
        states = GaugeMetricFamily("deciderflow_state", "1 for a question's state.", labels=["question", "state"])
        gauges = {
            name: GaugeMetricFamily(f"deciderflow_{name}", FIGURES[name], labels=["question"]) for name in FIGURES
        }
        for question, found in (questions or {}).items():
            for state in get_args(State):
                states.add_metric([question, state], state == found.state)
            for name, gauge in gauges.items():
                if (value := getattr(found, name)) is not None:
                    gauge.add_metric([question], value)
        yield from (states, *gauges.values())
