"""Refusals, in the two forms that the protocol's clients read."""

from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import Response
from pydantic_core import to_json
from starlette.exceptions import HTTPException

CLIENT_LEFT = 499  # nginx's status, which only the metrics see
ERROR_TYPES = {
    401: "authentication_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    500: "api_error",
    503: "overloaded_error",
}


class InvalidRequest(HTTPException):
    def __init__(self, *faults: tuple[Sequence[str | int], str]) -> None:
        """Each fault is the path of a field in the body, and what is wrong with it."""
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
