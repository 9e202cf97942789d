"""A search of bytes for some texts, however a file has escaped or packed them."""

import gzip
import json
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from html import escape as xml_escape
from typing import IO

from markupsafe import escape

from deciderflow.erasure.person import LEAST_BYTES

OPENING = 200  # characters, since reports cut long texts
BLOCK_BYTES, OVERLAP = 2**24, 16 * OPENING
TEXT_NODE = re.compile(rb"(?<=>)[^<]+")
ZIP, GZIP = b"PK\3\4", b"\x1f\x8b"


class Search:
    def __init__(self, texts: Collection[str], value: str = "") -> None:
        """`value` names the person, and counts only as a whole word."""
        self._long = {form for text in texts if len(text.encode()) >= LEAST_BYTES for form in _forms(text)}
        self._short = {escape(text).encode() for text in texts}
        self._value = value.encode() if len(value) >= LEAST_BYTES else b""

    def finds(self, content: bytes) -> bool:
        if any(form in content for form in self._long):
            return True
        word = rb"(?<![\w.-])%s(?![\w-])" % re.escape(self._value)
        return bool(self._value and self._value in content and re.search(word, content))

    def finds_in(self, file: IO[bytes]) -> bool:
        """Also inside a zip or gzip file. A model's weights are passed over."""
        with suppress(zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError):
            for stream in _unpacked(file):
                tail = b""
                while block := stream.read(BLOCK_BYTES):
                    if self.finds(tail + block):
                        return True
                    tail = block[-OVERLAP:]
        return False

    def redacted(self, page: bytes) -> bytes:
        """Of the same size, which a version's manifest has."""

        forms = [form for form in (*self._long, self._value) if form and form in page]

        def blank(node: re.Match[bytes]) -> bytes:
            is_found = node[0].strip() in self._short or (any(map(node[0].__contains__, forms)) and self.finds(node[0]))
            return b"(forgotten)".ljust(len(node[0]))[: len(node[0])] if is_found else node[0]

        return TEXT_NODE.sub(blank, page)


def _forms(text: str) -> set[bytes]:
    """In JSON, HTML, XML, CSV and UTF-16, and as a message quotes it."""
    start = text[:OPENING]
    written = {start, json.dumps(start)[1:-1], json.dumps(start, ensure_ascii=False)[1:-1]}
    escaped = (form for own in written for form in (own, escape(own), xml_escape(own, False), own.replace('"', '""')))
    others = start.replace("\n", "\r\n"), repr(text if len(text) <= 60 else text[:57] + "...")[1:-1]
    return {start.encode("utf-16-le"), *(form.encode() for form in (*escaped, *others))}


def _unpacked(file: IO[bytes]) -> Iterator[IO[bytes] | gzip.GzipFile]:
    head = file.read(10)
    file.seek(0)
    if head.startswith(ZIP):
        with zipfile.ZipFile(file) as archive:
            yield from map(archive.open, archive.infolist())
    elif head.startswith(GZIP):
        yield gzip.GzipFile(fileobj=file)
    elif head[4:] != b'\0\0\0\0{"':  # as safetensors begin
        yield file
