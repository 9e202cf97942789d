"""What the routes take, give and refuse: a request, from its bytes to the records that a model answers."""

import codecs
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from fastapi import Request, Response
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json, to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from deciderflow.core.ids import checked_id, id_in, new_id
from deciderflow.core.text import MAX_DEPTH
from deciderflow.data.tables.objects import is_too_deep
from deciderflow.models.answers import Answer, Asked
from deciderflow.serving.model import NO_IMAGES, FieldError, Model

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Body = TypeVar("Body", bound="TextRequest")
Place = tuple[str | int, ...]  # the path of a field in the body

MAX_RECORDS = MAX_QUESTIONS = 1024  # as the stock server's rows
MAX_STATE_BYTES, MAX_QUESTION_BYTES = 1_000_000, 65_536
MAX_BODY_BYTES = 4 * 2**20
MAX_ARRIVING_BYTES = 64 * 2**20  # of all the bodies that are not yet whole
SMALL_BYTES = 64 * 2**10  # such a body is let in all the same
MOST_FAULTS = 10
OPENERS: dict[str, Any] = {"identity": lambda stream: stream, "gzip": gzip.open, "zstd": zstd.open}
# The group is half of an emoji. An escaped backslash and a whole pair are matched only to be passed over.
ESCAPE = re.compile(rb"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f][\da-f]{2})", re.IGNORECASE)
CLIENT_LEFT = 499  # nginx's status, which only the metrics see
ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    500: "api_error",
    503: "overloaded_error",
}


class InvalidRequest(HTTPException):
    def __init__(self, *faults: tuple[Place, str]) -> None:
        """Each fault is a field, and what is wrong with it."""
        super().__init__(422)
        self.faults = [{"loc": ["body", *place], "msg": message, "type": "value_error"} for place, message in faults]


class Overloaded(HTTPException):
    def __init__(self, reason: str) -> None:
        super().__init__(503, f"{reason} Try again shortly.", {"Retry-After": "1"})


def json_response(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(content), status, headers, "application/json")


def error_response(error: HTTPException) -> Response:
    plain = {"error_type": ERROR_TYPES.get(error.status_code, "invalid_request_error"), "message": error.detail}
    detail = error.faults if isinstance(error, InvalidRequest) else plain
    return json_response({"detail": detail}, error.status_code, error.headers)


def with_clears(body: dict[str, Any], answers: Sequence[Mapping[str, Answer]]) -> dict[str, Any]:
    """A response of either route, with whether each answer clears set anew."""
    rows, key = (body["predictions"], "clears") if "predictions" in body else ([body["answers"]], "x_clears")
    for row, found in zip(rows, answers, strict=True):
        for name, answer in found.items():
            row[name][key] = answer.clears
    return body


class TextRequest(BaseModel):
    model_config = ConfigDict(strict=True)

    assets: dict[str, Any] | None = Field(None, description="Refused unless it is empty: the model reads no images.")


class SystemOneRequest(TextRequest):
    state: Any = Field(description="A text, an array, or an object such as one with the columns that the model learnt.")
    questions: dict[str, dict[str, Any]] = Field(
        min_length=1, description="By id, each with `type`, `instructions` and `criteria`."
    )
    model: str | None = Field(None, description="Ignored: the server has one model.")


class SystemOneResponse(BaseModel):
    model: str
    x_version: str | None
    x_id: str | None = Field(None, description="Under `--review`: the id of the decision.")
    answers: dict[str, dict[str, Any]] = Field(description="decider-ai's answers, each with `x_clears`.")
    usage: dict[str, int]


class PredictRequest(TextRequest):
    records: list[Any] = Field(description="Texts, or objects with `state` or the columns that the model learnt.")
    ids: list[Any] | None = Field(None, description="One for each record, by which a label names its decision.")


class Prediction(BaseModel):
    answer: str
    probability: float
    clears: bool = Field(description="Whether it may be acted on without a person.")
    probabilities: dict[str, float]
    unfamiliar: bool = Field(description="The state is unlike the training data, so the answer does not clear.")


class PredictResponse(BaseModel):
    ids: list[str] | None = Field(None, description="Those sent. Under `--review`, else `data.id`, else new ones.")
    version: str | None
    predictions: list[dict[str, Prediction]] = Field(description="For each record, an answer by question id.")


class BodyReader:
    """Its limits hold however a body is chunked or compressed, and however many arrive at once."""

    def __init__(self) -> None:
        self._arriving = 0

    async def read(self, request: Request) -> bytes:
        encoding = request.headers.get("content-encoding", "identity").strip().lower()
        if encoding not in OPENERS:
            raise HTTPException(415, f"Content-Encoding must be one of {', '.join(OPENERS)}.")
        _check_size(int(request.headers.get("content-length", 0)))
        try:
            body: bytes = OPENERS[encoding](io.BytesIO(await self._receive(request))).read(MAX_BODY_BYTES + 1)
        except ClientDisconnect:
            raise HTTPException(400, "The body broke off.") from None
        except (OSError, EOFError, zlib.error, zstd.ZstdError):
            raise HTTPException(400, f"The body is not the {encoding} that Content-Encoding says.") from None
        _check_size(len(body))
        return body

    async def _receive(self, request: Request) -> bytes:
        received = bytearray()
        try:
            async for chunk in request.stream():
                received += chunk
                self._arriving += len(chunk)
                _check_size(len(received))
                if self._arriving > MAX_ARRIVING_BYTES and len(received) > SMALL_BYTES:
                    raise Overloaded("Too many large requests are arriving at once.")
            return bytes(received)
        finally:
            self._arriving -= len(received)
            received.clear()  # a refusal's traceback would keep it until the next collection


class Read(NamedTuple):
    """A request's records."""

    whole: list[Any]
    asked: list[Asked]
    ids: list[str] | None = None

    def decision_ids(self, column: str | None) -> list[str]:
        """`column` is `data.id`."""
        found = []
        for place, record in enumerate(self.whole if self.ids is None else ()):
            with _naming(("records", place), (str(column),)):
                inner = record.get("state") if isinstance(record, dict) else None
                found.append(id_in(record, column) or id_in(inner, column) or new_id())
        return self.ids or found


def read_system_one(model: Model, body: bytes) -> Read:
    request = parse(body, SystemOneRequest)
    if not isinstance(request.state, str | dict | list):
        raise InvalidRequest((("state",), "Give a text, an object or an array."))
    _check_state(request.state, ("state",))
    _check_questions([request.questions])
    for name, question in request.questions.items():
        # decider-ai guesses here, and the protocol does not.
        if not name or "type" not in question:
            raise InvalidRequest((("questions", name), "A question needs an id and a `type`."))
        if question["type"] == "score" and isinstance(question.get("criteria"), dict):
            raise InvalidRequest((("questions", name, "criteria"), "List a score's levels, from the lowest."))
    with _naming((), ("state",)):
        return Read([request.state], [model.read_record({"state": request.state, "questions": request.questions})])


def read_predict(model: Model, body: bytes) -> Read:
    request = parse(body, PredictRequest)
    if len(request.records) > MAX_RECORDS:
        raise HTTPException(413, f"records: a request may have {MAX_RECORDS:,}. Send fewer at once.")
    _check_questions([record.get("questions") for record in request.records if isinstance(record, dict)])
    asked, read = [], model.reader(request.records)
    for place, record in enumerate(request.records):
        if not isinstance(record, str | dict | list):
            raise InvalidRequest((("records", place), "Give a text or an object."))
        _check_state(record, ("records", place))
        with _naming(("records", place)):
            asked.append(read(record))
    return Read(request.records, asked, None if request.ids is None else _read_ids(request.ids, len(asked)))


def _read_ids(given: Sequence[Any], count: int) -> list[str]:
    if len(given) != count:
        raise InvalidRequest((("ids",), f"Give one for each record: there are {len(given):,} for {count:,}."))
    ids = []
    for place, value in enumerate(given):
        with _naming(("ids", place)):
            ids.append(checked_id(value))
    return ids


def parse(body: bytes, kind: type[Body]) -> Body:
    """Half of an emoji becomes U+FFFD, as in a file."""
    body = ESCAPE.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], body.removeprefix(codecs.BOM_UTF8))
    try:
        request = kind.model_validate(from_json(body, allow_inf_nan=False, cache_strings=False))
    except ValidationError as error:
        faults = error.errors(include_input=False)[:MOST_FAULTS]
        raise InvalidRequest(*((fault["loc"], fault["msg"]) for fault in faults)) from None
    except ValueError as error:
        raise InvalidRequest(((), f"The body is not JSON in UTF-8: {error}")) from None
    if request.assets:
        raise InvalidRequest((("assets",), NO_IMAGES))
    return request


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(413, f"The body is over the limit of {MAX_BODY_BYTES:,} bytes. Send fewer records at once.")


def _check_state(state: Any, place: Place) -> None:
    if is_too_deep([state]):
        raise InvalidRequest((place, f"It is nested over the limit of {MAX_DEPTH - 1} levels."))
    if len(to_json(state)) > MAX_STATE_BYTES:
        raise HTTPException(413, f"{'.'.join(map(str, place))}: it is over the limit of {MAX_STATE_BYTES:,} bytes.")


def _check_questions(sets: Sequence[Any]) -> None:
    questions = [question for by_id in sets if isinstance(by_id, dict) for question in by_id.values()]
    if len(questions) > MAX_QUESTIONS:
        raise HTTPException(413, f"questions: a request may bring {MAX_QUESTIONS:,}. Send fewer at once.")
    if any(len(to_json(question)) > MAX_QUESTION_BYTES for question in questions):
        raise HTTPException(413, f"questions: one is over the limit of {MAX_QUESTION_BYTES:,} bytes.")
    if is_too_deep([questions]):
        raise InvalidRequest((("questions",), "One is nested too deeply."))


@contextmanager
def _naming(place: Place, otherwise: Place = ()) -> Iterator[None]:
    """`otherwise` is the field of an error that names none."""
    try:
        yield
    except FieldError as error:
        raise InvalidRequest(((*place, *error.place), error.reason)) from None
    except ValueError as error:
        raise InvalidRequest(((*place, *otherwise), str(error))) from None
