"""A request's body, within limits that hold however it is chunked or compressed, and however many arrive at once."""

import codecs
import gzip
import io
import re
import sys
import zlib
from typing import Any, TypeVar

from fastapi import Request
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from deciderflow.serving.server.protocol import InvalidRequest, Overloaded

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Body = TypeVar("Body", bound=BaseModel)

MAX_BODY_BYTES = 4 * 2**20
MAX_ARRIVING_BYTES = 64 * 2**20  # of all the bodies that are not yet whole
SMALL_BYTES = 64 * 2**10  # such a body is let in all the same
MOST_FAULTS = 10
OPENERS: dict[str, Any] = {"identity": lambda stream: stream, "gzip": gzip.open, "zstd": zstd.open}
# The group is half of an emoji. An escaped backslash and a whole pair are matched only to be passed over.
ESCAPE = re.compile(rb"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f][\da-f]{2})", re.IGNORECASE)


class BodyReader:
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


def parse_body(body: bytes, kind: type[Body]) -> Body:
    """Half of an emoji becomes U+FFFD, as in a file."""
    body = ESCAPE.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], body.removeprefix(codecs.BOM_UTF8))
    try:
        return kind.model_validate(from_json(body, allow_inf_nan=False, cache_strings=False))
    except ValidationError as error:
        faults = error.errors(include_input=False)[:MOST_FAULTS]
        raise InvalidRequest(*((each["loc"], each["msg"]) for each in faults)) from None
    except ValueError as error:
        raise InvalidRequest(((), f"The body is not JSON in UTF-8: {error}")) from None


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(413, f"The body is over the limit of {MAX_BODY_BYTES:,} bytes. Send fewer records at once.")
