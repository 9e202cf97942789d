"""Where `drift` and `audit draw` find the traffic: in files, or in the review store."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Protocol

from pydantic import JsonValue

from deciderflow.core.console import counting
from deciderflow.core.errors import UserError
from deciderflow.core.formats.audit import Audit, Span
from deciderflow.core.workspace import Workspace
from deciderflow.feedback.traffic import Digest, Released

Files = Path | Sequence[Path] | None  # with none, the review store


class Traffic(Protocol):
    """Rows that keep their places as more come. `str` gives its name."""

    @property
    def start(self) -> int:
        """The rows up to here are no fair sample for the model."""

    def audited(self, audits: Sequence[Audit]) -> tuple[list[Audit], int]:
        """Those that were drawn from it, and its rows, counted at least to one past any audit's."""

    def states(self, skipped: int, end: int | None) -> Iterator[JsonValue]: ...

    def span(self, skipped: int) -> Span:
        """Of the `states` that were last read."""

    def newest(self, count: int | None) -> Iterator[JsonValue]: ...


def distinct_files(given: Files) -> list[Path]:
    files = [given] if isinstance(given, Path) else given or []
    return list({file.resolve(): file for file in files}.values())


@contextmanager
def open_traffic(workspace: Workspace, model: Released, given: Files) -> Iterator[Traffic]:
    if files := distinct_files(given):
        yield _FileTraffic(model, files)
        return
    if not workspace.has_store:
        raise UserError("Name a file of traffic, or keep the decisions with `serve --review` or `predict --review`.")
    from deciderflow.feedback.stored_traffic import StoredTraffic

    with closing(stored := StoredTraffic(workspace, model)):
        yield stored


class _FileTraffic:
    """Several files count as one, joined in their order."""

    start = 0

    def __init__(self, model: Released, files: Sequence[Path]) -> None:
        self._model, self._files, self._digest = model, files, Digest()

    def __str__(self) -> str:
        return " + ".join(map(str, self._files))

    def audited(self, audits: Sequence[Audit]) -> tuple[list[Audit], int]:
        digest, sizes, digests = Digest(), {audit.traffic.end for audit in audits if audit.traffic.file}, set()
        for _ in islice(digest.passing(counting(self._all(), "Read")), max(sizes) + 1) if sizes else ():
            if digest.rows in sizes:
                digests.add(digest.value)
        return [audit for audit in audits if audit.traffic.digest in digests], digest.rows

    def states(self, skipped: int, end: int | None) -> Iterator[JsonValue]:
        self._digest = Digest()
        return islice(self._digest.passing(islice(self._all(), end)), skipped, None)

    def span(self, skipped: int) -> Span:
        names = "\n".join(file.name if file.is_absolute() else str(file) for file in self._files)
        return Span(file=names, skipped=skipped, rows=self._digest.rows - skipped, digest=self._digest.value)

    def newest(self, count: int | None) -> Iterator[JsonValue]:
        states = counting(self._all(), "Read")
        return iter(deque(states, count)) if count else states

    def _all(self) -> Iterator[JsonValue]:
        return (state for file in self._files for state in self._model.states(file))
