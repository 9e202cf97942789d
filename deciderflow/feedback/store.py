"""Where people's labels are kept. Nothing else reads or writes these files.

An audit's labels are evidence, and stay with its draw in audits/N. Added labels only ever teach, and are a training
file. DVC tracks both.
"""

import json
import logging
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import JsonValue

from deciderflow.core.aliases import NO_ALIASES
from deciderflow.core.dvc import track_data
from deciderflow.core.errors import UserError
from deciderflow.core.files import building, sweep_drafts, text_hash, write_text
from deciderflow.core.formats.audit import AUDIT_FILE, AUDITS, ROWS_FILE, AnsweredRow, Audit
from deciderflow.core.params.checks import given_params
from deciderflow.core.params.given import edit_params
from deciderflow.core.params.sections import DataParams
from deciderflow.core.params.sources import data_files, patterns
from deciderflow.core.text import state_key
from deciderflow.core.workspace import SPLITS, Workspace
from deciderflow.data.tables.table import open_table

if TYPE_CHECKING:
    from deciderflow.data.dataset import Dataset

log = logging.getLogger(__name__)

ADDED_FILE = "data/added/labels.jsonl"
REVIEWED_FILE = "data/added/reviewed.jsonl"
SUGGESTIONS = "suggestions"

Cells = Mapping[str, JsonValue]


def read_audit(workspace: Workspace, number: int) -> Audit:
    audit = Audit.read(_folder(workspace, number) / AUDIT_FILE)
    aliases = NO_ALIASES
    with suppress(UserError):  # `status` works with a broken params.yaml, and an audit's commands have told of it
        aliases = given_params(workspace).data.aliases
    return audit.model_copy(update={"format": 3, "aliases": aliases})  # the earlier ones only lack fields


def read_audits(workspace: Workspace, *, skip_absent: bool = False) -> list[Audit]:
    """The oldest first. One that a clone has not pulled is an error, unless `skip_absent`."""
    return [
        read_audit(workspace, number)
        for number in _audit_numbers(workspace)
        if not skip_absent or (_folder(workspace, number) / AUDIT_FILE).exists()
    ]


def next_audit_number(workspace: Workspace) -> int:
    return max(_audit_numbers(workspace), default=0) + 1


def audit_rows(workspace: Workspace, audit: Audit) -> list[AnsweredRow]:
    """In their random order."""
    with (_folder(workspace, audit.number) / ROWS_FILE).open("rb") as lines:
        return list(map(AnsweredRow.model_validate_json, lines))


def keep_audit(workspace: Workspace, audit: Audit, rows: Sequence[AnsweredRow] | None = None) -> None:
    """With `rows` for a new one."""
    folder = _folder(workspace, audit.number)
    if rows is None:
        audit.write(folder / AUDIT_FILE)
    else:
        with building(folder) as draft:
            write_text(draft / ROWS_FILE, "".join(row.model_dump_json() + "\n" for row in rows))
            audit.write(draft / AUDIT_FILE)
    _track(workspace, folder)


def added_rows(workspace: Workspace, file: str = ADDED_FILE) -> list[Cells]:
    path = workspace.root / file
    return [row.cells for row in open_table(path).rows] if path.exists() else []


def keep_added(
    workspace: Workspace, data: DataParams, rows: Iterable[Cells], *, changed: bool, file: str = ADDED_FILE
) -> None:
    """All the rows of the file. With none `changed`, it still finishes what a kill left."""
    path, files = workspace.root / file, data_files(workspace.root, data.added)
    if changed:
        text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        _try_added(workspace, data, [name for name in files if name != file], text)
        write_text(path, text)
    if file not in data_files(workspace.root, data.added):
        edit_params(workspace, {"data.added": [*patterns(data.added), file] if data.added else file})
    _track(workspace, path)


def keep_suggestions(workspace: Workspace, states: Mapping[str, JsonValue]) -> None:
    """By their ids, so that each comes back from its sheet as it was."""
    write_text(workspace.local / SUGGESTIONS / f"{text_hash(' '.join(states))[:16]}.json", json.dumps(states))


def suggested_states(workspace: Workspace) -> Iterator[tuple[str, JsonValue]]:
    """With their ids."""
    for path in (workspace.local / SUGGESTIONS).glob("*.json"):
        yield from json.loads(path.read_bytes()).items()


@contextmanager
def current_dataset(workspace: Workspace, data: DataParams, added: Sequence[str] | None = None) -> Iterator["Dataset"]:
    """The labelled data as it stands now, which a run may not have read yet. `added` stands in for `data.added`."""
    # Here, since `status` reads the audits, and should not wait for pyarrow.
    from deciderflow.data.columns import OptionOrder
    from deciderflow.data.dataset import Dataset

    root, own = workspace.root, data_files(workspace.root, data.added)
    apart = {*own, *data_files(root, data.model_labelled)}
    files = {split: [name for name in data_files(root, getattr(data, split)) if name not in apart] for split in SPLITS}
    workspace.local.mkdir(exist_ok=True)
    with tempfile.TemporaryFile(dir=workspace.local) as scratch:
        yield Dataset(root, files, data, OptionOrder(root), scratch, own if added is None else added)


def kept_labels(workspace: Workspace, data: DataParams) -> defaultdict[int, set[tuple[str, str]]]:
    """Every question and label that an audit or the data has, by the key of its state."""
    kept, aliases = defaultdict[int, set[tuple[str, str]]](set), data.aliases
    for audit in (audit for audit in read_audits(workspace) if audit.labels):
        rows = audit_rows(workspace, audit)
        for place, labels in audit.labels.items():
            kept[rows[place].key] |= {*labels.items(), *((id, aliases.option(id, old)) for id, old in labels.items())}
    with current_dataset(workspace, data) as dataset:
        for record, _, _ in dataset:
            kept[state_key(record.state)] |= {(decision.id, decision.label) for decision in record.decisions}
    return kept


def _audit_numbers(workspace: Workspace) -> list[int]:
    names = {path.name.removesuffix(".dvc") for path in (workspace.root / AUDITS).glob("[0-9]*")}
    return sorted(int(name) for name in names if name.isdigit())


def _folder(workspace: Workspace, number: int) -> Path:
    return workspace.root / AUDITS / str(number)


def _try_added(workspace: Workspace, data: DataParams, others: Sequence[str], text: str) -> None:
    """Read the rows as the next run will, so that none is kept which would stop it."""
    write_text(draft := workspace.local / "added.jsonl", text)
    try:
        with current_dataset(workspace, data, [*others, str(draft)]) as dataset:
            for label in dataset.new_labels:
                log.warning("%s", label)
    finally:
        draft.unlink()


def _track(workspace: Workspace, path: Path) -> None:
    sweep_drafts(path if path.is_dir() else path.parent)
    track_data(workspace.root, [path])
