"""Take rows out of a file of any kind that deciderflow reads, and leave all else in it as it was."""

import fcntl
import io
import json
import os
import re
import shutil
import zipfile
from bisect import bisect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import pyarrow as pa
from pyarrow import parquet

from deciderflow.core.errors import UserError
from deciderflow.core.files import replacing
from deciderflow.core.text import normalise
from deciderflow.data.forgotten import Cells
from deciderflow.data.tables import objects
from deciderflow.data.tables.row_files import JSON_LINES
from deciderflow.data.tables.table import OBJECTS, SPREADSHEETS, Row, open_table

ARROW = ".arrow"
KINDS = (*SPREADSHEETS, *OBJECTS, ARROW)
OPENINGS = {b"PK\3\4": ".xlsx", b"PAR1": ".parquet", b"ARROW1": ARROW, b"{": ".jsonl", b"[": ".jsonl", b"<!": ".html"}
BOM = b"\xef\xbb\xbf"

SHEET_ROW = re.compile(rb'<((?:\w+:)?row)\s[^>]*?\br="(\d+)"[^>]*?(?:/>|>.*?</\1>)', re.DOTALL)
ROW_NUMBER = re.compile(rb'(<[^<>]*\sr="[A-Z]*)\d+"')
NAMES_CELLS = re.compile(rb"<(?:\w+:)?(?:f|mergeCell|hyperlink|legacyDrawing|drawing|tablePart)[\s>]")
DIMENSION = re.compile(rb"<(?:\w+:)?dimension\s[^>]*/>")
STRING_USE = re.compile(rb"""\st=["']s["'][^>]*>\s*<(?:\w+:)?v>\s*(\d+)""")
SHARED_STRING = re.compile(rb"<((?:\w+:)?)si(?:\s*/>|>.*?</\1si>)", re.DOTALL)

Doomed = Mapping[int, Row]  # by their place among the rows


def kind_of(path: Path) -> str:
    """Also of a copy, such as traffic.jsonl.1."""
    return next((suffix.lower() for suffix in reversed(path.suffixes) if suffix.lower() in KINDS), "")


def kind_by_content(path: Path) -> str:
    """The files in DVC's cache have no names."""
    with path.open("rb") as stream:
        head = stream.read(100).removeprefix(BOM).lstrip()
    return next((kind for start, kind in OPENINGS.items() if head.startswith(start)), "" if b"\0" in head else ".txt")


@dataclass(frozen=True)
class TableFile:
    path: Path
    kind: str
    wanted: Sequence[str]  # the columns that tell a header from a title
    headerless: Sequence[str] | None

    def rows(self) -> Iterator[Row]:
        """A torn line of a log has no cells."""
        if self.kind == ARROW:
            yield from _arrow_rows(self.path)
        elif self.kind in JSON_LINES:
            yield from map(Row._make, objects.read_json_lines(self.path, "it", set()))
        else:
            with TemporaryDirectory() as scratch:
                (link := Path(scratch, "table" + self.kind)).symlink_to(self.path.absolute())
                table = open_table(link, self.wanted, name="it")
                if self.headerless and set(map(normalise, self.wanted)).isdisjoint(map(normalise, table.columns)):
                    table = open_table(link, self.wanted, columns=self.headerless, name="it")
                yield from table.rows

    def remove(self, is_doomed: Callable[[Cells], bool], *, needs_a_row: bool) -> int:
        """Returns how many. The file is replaced only if its other rows read as they did."""
        with self.path.open("rb") as held:
            doomed, torn, kept = dict[int, Row](), dict[int, Row](), dict[int, tuple[int, int]]()
            for place, row in enumerate(self.rows()):
                if not row.cells:
                    torn[place] = row  # nobody can tell whose it is
                elif is_doomed(row.cells):
                    doomed[place] = row
                else:
                    kept[place] = row.line, hash(repr(row.cells))
            if not doomed:
                return 0
            kept_lines, before = {line for line, _ in kept.values()}, [digest for _, digest in kept.values()]
            torn = {place: row for place, row in torn.items() if row.line not in kept_lines}
            # A file of objects that has none would stop the run.
            filler = json.dumps(dict.fromkeys(next(iter(doomed.values())).cells)) if needs_a_row and not kept else ""
            is_log = self.kind in JSON_LINES and not self._is_list()
            with replacing(self.path) as draft:
                draft.touch(0o600)
                for _ in self._drafts(held, draft, doomed | torn, filler):
                    after = (hash(repr(row.cells)) for row in replace(self, path=draft).rows() if row.cells)
                    if filler or list(islice(after, len(before) if is_log else None)) == before:
                        break
                else:
                    raise UserError("its other rows would change")
                fcntl.flock(held, fcntl.LOCK_EX)  # a server's log waits from here until it is replaced
                if not os.path.samestat(os.fstat(held.fileno()), self.path.stat()):
                    raise UserError("it was replaced meanwhile")
                with draft.open("ab") as stream:
                    stream.write(held.read() if is_log else b"")
                    stream.flush()
                    os.fsync(stream.fileno())
                shutil.copymode(self.path, draft)
        return len(doomed)

    def _drafts(self, held: BinaryIO, draft: Path, doomed: Doomed, filler: str) -> Iterator[None]:
        """Yields whenever it has written one. For a workbook that is once for each sheet."""
        if self.kind == ".xlsx":
            yield from _workbook_drafts(self.path, draft, sorted(row.line for row in doomed.values()))
            return
        if self.kind in (ARROW, ".parquet"):
            _write_columns(self.path, draft, self.kind, doomed)
        elif self.kind == ".json" or (self.kind in JSON_LINES and self._is_list()):
            draft.write_bytes(_without_objects(held.read().decode(), doomed, filler).encode())
        else:
            _write_lines(held, draft, doomed.values(), filler if self.kind in JSON_LINES else "", self.kind)
        yield

    def _is_list(self) -> bool:
        with self.path.open("rb") as stream:
            return stream.read(100).removeprefix(BOM).lstrip().startswith(b"[")


def _arrow_rows(path: Path) -> Iterator[Row]:
    try:
        states = pa.ipc.open_file(pa.memory_map(str(path))).read_all().select(["state", "decisions"])["state"]
    except (pa.ArrowException, KeyError):
        raise UserError("it is not one of deciderflow's") from None
    for line, state in enumerate(states, 1):
        yield Row(line, {"state": json.loads(state.as_py()), "decisions": None})


def _write_columns(path: Path, draft: Path, kind: str, doomed: Doomed) -> None:
    table = pa.ipc.open_file(path).read_all() if kind == ARROW else parquet.ParquetFile(path).read()
    table = table.filter([place not in doomed for place in range(len(table))])
    if kind == ARROW:
        with pa.ipc.new_file(draft, table.schema) as file:
            file.write_table(table)
    else:
        codec = parquet.read_metadata(path).row_group(0).column(0).compression
        parquet.write_table(table, draft, compression=codec.replace("UNCOMPRESSED", "NONE"))


def _write_lines(held: BinaryIO, draft: Path, doomed: Collection[Row], filler: str, kind: str) -> None:
    lines: set[int] = set()
    for row in doomed:  # a quoted cell may have several
        cells = (part for cell in row.cells.values() for part in (cell if isinstance(cell, list) else [cell]))
        breaks = sum(cell.count("\n") for cell in cells if isinstance(cell, str)) if kind in SPREADSHEETS else 0
        lines.update(range(row.line, row.line + breaks + 1))
    mark = BOM if held.read(len(BOM)) == BOM else b""
    held.seek(len(mark))
    source = io.TextIOWrapper(held, "latin-1", newline="")  # any byte stays as it is
    with draft.open("wb") as stream:
        stream.write(mark + (filler and filler + "\n").encode())
        stream.writelines(text.encode("latin-1") for line, text in enumerate(source, 1) if line not in lines)
    source.detach()


def _without_objects(text: str, doomed: Doomed, filler: str) -> str:
    starts, ends = list[int](), [0]
    while (start := text.find("{", ends[-1])) >= 0:
        starts.append(start)
        ends.append(objects.DECODER.raw_decode(text, start)[1])
    kept = [place for place in range(len(starts)) if place not in doomed]
    # Each with what stood before it, but for the first.
    parts = [text[starts[place] if place == kept[0] else ends[place] : ends[place + 1]] for place in kept]
    return text[: starts[0]] + "".join(parts or filler) + text[ends[-1] :]


def _workbook_drafts(path: Path, draft: Path, lines: Sequence[int]) -> Iterator[None]:
    """By its XML, since openpyxl would drop charts, pictures and the values of formulas."""
    with zipfile.ZipFile(path) as archive:
        members = {member.filename: archive.read(member) for member in archive.infolist()}
    sheets = [name for name in members if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name)]
    for sheet in sheets:
        parts = members | {sheet: _without_sheet_rows(members[sheet], lines)}
        used = {int(number) for name in sheets for number in STRING_USE.findall(parts[name])}
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, part in parts.items():
                archive.writestr(name, _only_strings(part, used) if name.lower().endswith("strings.xml") else part)
        yield


def _without_sheet_rows(sheet: bytes, lines: Sequence[int]) -> bytes:
    """The later rows move up, unless something names cells by their places. The row then stays empty."""
    may_move = not NAMES_CELLS.search(sheet)

    def edited(row: re.Match[bytes]) -> bytes:
        line = int(row[2])
        if (above := bisect(lines, line)) and lines[above - 1] == line:
            return b""
        return ROW_NUMBER.sub(rb'\g<1>%d"' % (line - above), row[0]) if may_move else row[0]

    return SHEET_ROW.sub(edited, DIMENSION.sub(b"", sheet))


def _only_strings(strings: bytes, used: Collection[int]) -> bytes:
    """Cells name them by number, so the others stay, empty."""
    numbers, empty = count(), rb"<\1si><\1t/></\1si>"
    return SHARED_STRING.sub(lambda found: found[0] if next(numbers) in used else found.expand(empty), strings)
