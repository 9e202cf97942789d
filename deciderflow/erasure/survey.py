"""Every place in a workspace where a record can lie, and what each has of one person. It changes nothing."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from deciderflow.core.console import counting
from deciderflow.core.dvc import tracked_files
from deciderflow.core.errors import UserError
from deciderflow.core.formats.audit import AUDITS, Audit
from deciderflow.core.params.sections import DataParams
from deciderflow.core.params.sources import FILE_KEYS, data_files
from deciderflow.core.workspace import Workspace
from deciderflow.data.forgotten import Cells, spelt_as
from deciderflow.data.prompts import render_state
from deciderflow.data.tables.table import state_columns
from deciderflow.erasure.audits import owned_places
from deciderflow.erasure.person import ID_COLUMNS, Person, texts_in
from deciderflow.erasure.search import Search
from deciderflow.erasure.tables import ARROW, KINDS, TableFile, kind_by_content, kind_of
from deciderflow.feedback.destinations import DECISION_ID, outside_files
from deciderflow.feedback.sheets import audit_id
from deciderflow.feedback.store import SUGGESTIONS, audit_rows, read_audits
from deciderflow.models.folder import LINEAGE_FILE

CACHE = ".dvc/cache"
REPORT_FOLDERS = ("out", "releases", "mlartifacts", AUDITS, ".deciderflow")
OFTEN_NO_TABLE = (".json", ".txt", ARROW)


class Survey:
    def __init__(self, workspace: Workspace, data: DataParams, person: Person) -> None:
        self.workspace, self.person, self._data = workspace, person, data
        self.root = workspace.root.resolve()
        self.named = {  # by their key in `data`
            key: {self._real(self.root / name) for name in data_files(self.root, getattr(data, key))}
            for key in FILE_KEYS
        }
        self.data_files = set(chain(*self.named.values()))
        self.drafts: set[Path] = set()  # the folders where a killed command has left some
        self.files = sorted({*map(self._real, self._walk()), *self.data_files, *outside_files(workspace)})
        self.tables = {path: self._table(path, kind) for path in self.files if (kind := self._kind(path)) in KINDS}
        self.unreadable: dict[Path, str] = {}
        self.decisions: set[str] = set()
        self.rows: dict[Path, int] = {}
        self.audits: list[tuple[Audit, int]] = []
        self._texts: set[str] = set()

    def look(self) -> None:
        """The first pass learns the person's states, and the second finds them where nothing says whose they are."""
        person = self.person
        # The Arrow files have only states.
        in_state = any(spelt_as(tuple(state_columns(layout)), person.columns) for layout in person.layouts)
        naming = (path for path, table in self.tables.items() if in_state or table.kind != ARROW)
        person.learn(counting(chain(self._stored(), *map(self._rows, naming)), "Read"))
        states = [state for state in person.states.values() if state is not None]
        self._texts = {text for state in states for text in (*texts_in(state), render_state(state).strip())}
        self.decisions = {str(cells[DECISION_ID]) for cells in self._owned(self._stored())}
        person.ids |= self.decisions
        for audit in read_audits(self.workspace, skip_absent=True):
            if places := owned_places(audit_rows(self.workspace, audit), person):
                self.audits.append((audit, len(places)))
                person.ids |= {audit_id(audit, place) for place in places}
        found = {path: self._owned(self._rows(path)) for path in self.tables}
        counts = {path: len(list(islice(rows, 1 if self.is_cached(path) else None))) for path, rows in found.items()}
        self.rows = {path: count for path, count in counts.items() if count}
        self.search = Search(self._texts, person.values[0] if len(person.values) == 1 else "")
        self.reports = [path for path in self.files if self._is_report(path) and self._quotes(path)]
        self.cached = [path for path in self.files if self.is_cached(path) and self._is_tainted(path)]

    @property
    def rewritable(self) -> dict[Path, int]:
        """The tables that have some of the rows, and how many."""
        return {path: count for path, count in self.rows.items() if self.is_own(path) and not self.is_cached(path)}

    def suggestions(self) -> Iterator[tuple[Path, dict[str, object]]]:
        """The files of suggested states that have any of the person's, each with the others."""
        for path in (self.workspace.local / SUGGESTIONS).glob("*.json"):
            states = json.loads(path.read_bytes())
            kept = {
                id: state for id, state in states.items() if not self.person.owns({"state": state, "answers": None})
            }
            if kept != states:
                yield path, kept

    def tracked(self) -> dict[Path, dict[Path, str]]:
        return tracked_files(self.root, (path for path in self.files if path.suffix == ".dvc" and self.is_own(path)))

    def holds_text(self, path: Path) -> bool:
        with suppress(FileNotFoundError, PermissionError), path.open("rb") as file:
            return self.search.finds_in(file)
        return False

    def quoting_decisions(self) -> list[str]:
        """The ids of those that have some of the texts in them."""
        written = ((cells[DECISION_ID], json.dumps(cells, ensure_ascii=False)) for cells in self._stored())
        return [str(id) for id, text in written if self.search.finds(text.encode(errors="replace"))]

    def columns(self, path: Path) -> list[str]:
        return list(next(self._rows(path), {})) if path in self.tables else []

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix() if path.is_relative_to(self.root) else str(path)

    def is_cached(self, path: Path) -> bool:
        return path.is_relative_to(self.root / CACHE) and not path.is_relative_to(self.root / CACHE / "runs")

    def is_own(self, path: Path) -> bool:
        """Not outside the workspace, or in another one that lies inside it."""
        inside = (folder for folder in path.parents if self.root in folder.parents)
        return path.is_relative_to(self.root) and not any((folder / "dvc.yaml").exists() for folder in inside)

    def _walk(self) -> Iterator[Path]:
        for folder, inner, names in os.walk(self.root):
            drafts = [name for name in (*inner, *names) if name.startswith(".") and name.endswith(".draft")]
            self.drafts |= {Path(folder)} if drafts else set()
            is_python = {name for name in inner if Path(folder, name, "pyvenv.cfg").exists()}
            inner[:] = set(inner) - {".git", *drafts, *is_python}
            yield from (path for name in names if name not in drafts and (path := Path(folder, name)).is_file())

    def _real(self, path: Path) -> Path:
        """What a link names, unless that is DVC's copy."""
        return path.parent.resolve() / path.name if self.is_cached(real := path.resolve()) else real

    def _kind(self, path: Path) -> str:
        if self.is_cached(path):
            return "" if path.suffix == ".dir" else kind_by_content(path)
        in_audit = path.parent.parent == self.root / AUDITS and path.parent.name.isdigit()
        is_other = in_audit or path.suffix == ".dvc" or (path.parent / LINEAGE_FILE).exists()
        return "" if is_other else kind_of(path)

    def _table(self, path: Path, kind: str) -> TableFile:
        labels = (params.column or id for id, params in self._data.questions.items())
        states = chain.from_iterable(map(state_columns, self.person.layouts))
        wanted = dict.fromkeys([*self.person.columns, *states, *labels, *ID_COLUMNS, "state"])
        return TableFile(path, kind, list(wanted), self._data.columns)

    def _rows(self, path: Path) -> Iterator[Cells]:
        try:
            yield from (row.cells for row in self.tables[path].rows())
        except (UserError, OSError, UnicodeError) as error:
            is_table = path.suffix.lower() in KINDS and path.suffix.lower() not in OFTEN_NO_TABLE
            if path in self.data_files or (is_table and path.exists() and path.stat().st_size):
                self.unreadable[path] = (
                    str(error) if isinstance(error, UserError | OSError) else "it is not UTF-8 text."
                )

    def _stored(self) -> Iterator[Cells]:
        if self.workspace.has_store:
            from deciderflow.erasure.store import stored_rows

            yield from stored_rows(self.workspace)

    def _owned(self, rows: Iterable[Cells]) -> Iterator[Cells]:
        """A cell that a row of somebody else's has too, such as a category, is no text to search for."""
        for cells in rows:
            if self.person.owns(cells):
                yield cells
            elif any(map(self._texts.__contains__, texts_in(dict(cells)))):
                self._texts.difference_update(texts_in(self.person.states_of(cells)))

    def _is_report(self, path: Path) -> bool:
        return path.suffix == ".html" and self.name(path).split("/")[0] in REPORT_FOLDERS

    def _quotes(self, path: Path) -> bool:
        return self.search.redacted(page := path.read_bytes()) != page

    def _is_tainted(self, path: Path) -> bool:
        """An earlier state of the user's data goes only for a row of the person's, since nothing can make it again."""
        if path in self.rows:
            return True
        if kind_by_content(path) == ".html":
            return self._quotes(path)
        first = next(self._rows(path), {}) if path in self.tables else {}
        is_data = "state" not in first and self.person.states_of(first)
        return not is_data and self.holds_text(path)
