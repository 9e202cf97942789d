"""A request's body, within a limit that holds however it is chunked or compressed."""

import codecs
import gzip
import io
import sys
import zlib
from typing import Any, TypeVar

from fastapi import Request
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from deciderflow.api.server.errors import InvalidRequest

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Body = TypeVar("Body", bound=BaseModel)

MAX_BODY_BYTES = 4 * 2**20
MOST_FAULTS = 10
OPENERS: dict[str, Any] = {"identity": lambda stream: stream, "gzip": gzip.open, "zstd": zstd.open}


async def read_body(request: Request) -> bytes:
    encoding = request.headers.get("content-encoding", "identity").strip().lower()
    if encoding not in OPENERS:
        raise HTTPException(415, f"Content-Encoding must be one of {', '.join(OPENERS)}.")
    _check_size(int(request.headers.get("content-length", 0)))
    received = io.BytesIO()
    try:
        async for chunk in request.stream():
            _check_size(received.tell() + received.write(chunk))
        received.seek(0)
        body: bytes = OPENERS[encoding](received).read(MAX_BODY_BYTES + 1)
    except ClientDisconnect:
        raise HTTPException(400, "The body broke off.") from None
    except (OSError, EOFError, zlib.error, zstd.ZstdError):
        raise HTTPException(400, f"The body is not the {encoding} that Content-Encoding says.") from None
    _check_size(len(body))
    return body


def parse_body(body: bytes, kind: type[Body]) -> Body:
    try:
        return kind.model_validate(
            from_json(body.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False, cache_strings=False)
        )
    except ValidationError as error:
        faults = error.errors(include_input=False)[:MOST_FAULTS]
        raise InvalidRequest(*((each["loc"], each["msg"]) for each in faults)) from None
    except ValueError as error:
        raise InvalidRequest(((), f"The body is not JSON in UTF-8: {error}")) from None


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(413, f"The body is over the limit of {MAX_BODY_BYTES:,} bytes. Send fewer records at once.")
