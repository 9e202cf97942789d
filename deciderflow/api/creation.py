"""A new workspace that runs as it stands."""

import filecmp
import io
import logging
import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML

from deciderflow.api import proposal
from deciderflow.api.column_roles import propose_roles
from deciderflow.core.dvc import commit_first, create_workspace, track_data
from deciderflow.core.errors import UserError
from deciderflow.core.files import write_text
from deciderflow.core.params.sections import DataParams
from deciderflow.core.params.sources import patterns
from deciderflow.core.questions import Question
from deciderflow.core.text import counted, listed, normalise, quoted
from deciderflow.core.workspace import SPLITS, Workspace, template
from deciderflow.data.columns import OptionOrder
from deciderflow.data.dataset import Dataset, unlabelled_records
from deciderflow.data.labels import as_number
from deciderflow.data.records import FEW_LABELS
from deciderflow.data.summary import aside_notes
from deciderflow.data.tables.schema import learn_schema
from deciderflow.data.tables.table import Table, is_empty, open_table
from deciderflow.models.kinds import KINDS

log = logging.getLogger(__name__)
SURVEYED = 20_000
REMARKS = {
    "id": "  # names each record",
    "group": "  # rows with one value stay together, in or out of the test set",
    "time": "  # the newest rows are the test set",
}


def init_workspace(
    folder: Path,
    data: Path | None = None,
    state: Sequence[str] = (),
    labels: Sequence[str] = (),
    test: Path | None = None,
    columns: Sequence[str] | None = None,
    kind: str | None = None,
    unlabelled: Path | None = None,
    types: Mapping[str, str] | None = None,
    criteria: Collection[str] | None = None,
) -> None:
    """Nothing is written until the data has passed its checks."""
    params_file = Workspace(folder).params_file
    if params_file.exists():
        raise UserError(f"{params_file} exists, and init overwrites nothing. Edit it, or choose another folder.")
    if kind not in (None, *KINDS):
        raise UserError(f"--kind {kind}: the kinds are {' and '.join(KINDS)}.")
    if (file := data or unlabelled) is None:
        if state or labels or test or columns or types or criteria:
            raise UserError("All the options but --kind describe your file. Name it with --data, or --unlabelled.")
        copies = {name: template(name) for name in ("data/tickets.csv", "data/test_tickets.csv", "data/README.md")}
        params = proposal.sample_params(kind)
    else:
        if not (data or labels):
            raise UserError("With no --data, say what to decide and its options, as in --label team --criteria A,B,C.")
        sources = {key: path for key, path in (("train", data), ("test", test), ("unlabelled", unlabelled)) if path}
        names = _data_names(sources)
        copies = {names[split]: source for split, source in sources.items()}
        section, left_out = _describe(data, state, labels, columns, types or {}, criteria), dict[str, str]()
        if labels and not state:
            known = labels if data else []
            roles = propose_roles(open_table(file, known, columns=columns), known, has_test=bool(test))
            section |= {"state": roles.state[0] if len(roles.state) == 1 else roles.state, **roles.keys}
            left_out = roles.left_out
        is_first = bool(labels) and _has_few_labels(file, state, labels, columns, is_pool=not data)
        if is_first and not unlabelled:
            sources["unlabelled"], names["unlabelled"] = file, names["train"]
        params = _propose(folder, sources, names, section, kind, left_out, is_first=is_first)
    _fill(folder, copies, params, track=file is not None)


def _has_few_labels(
    file: Path, state: Sequence[str], labels: Sequence[str], columns: Sequence[str] | None, *, is_pool: bool
) -> bool:
    """Whether it is mostly a pool to start from. One that `is_pool` counts as having none."""
    table, names = open_table(file, [*state, *labels], columns=columns), set(map(normalise, labels))
    present = [name for name in table.columns if normalise(name) in names]
    rows = Counter(not all(is_empty(row.cells.get(name)) for name in present) for row in table.rows)
    if is_pool and rows[True]:
        log.warning("%s has labels in %s. To learn from them, name it with --data.", file, counted(rows[True], "row"))
    return is_pool or rows[True] < min(FEW_LABELS, rows[False])


def _data_names(sources: Mapping[str, Path]) -> dict[str, str]:
    for source in sources.values():
        if not source.is_file():
            raise UserError(f"{source} is no file. Check the path; params.yaml can take more files later.")
    alike = len({source.name.casefold() for source in sources.values()}) < len(sources)
    return {split: f"data/{split}-{path.name}" if alike else f"data/{path.name}" for split, path in sources.items()}


def _describe(
    data: Path | None,
    state: Sequence[str],
    labels: Sequence[str],
    columns: Sequence[str] | None,
    types: Mapping[str, str],
    criteria: Collection[str] | None,
) -> dict[str, Any]:
    """The keys of `data` besides the files."""
    state, labels = ([" ".join(name.split()) for name in names] for names in (state, labels))
    if "" in (*state, *labels):
        raise UserError("--state and --label each take a column's name, and one is empty.")
    section: dict[str, Any] = {"columns": [name.strip() for name in columns]} if columns else {}
    if state:
        section["state"] = state[0] if len(state) == 1 else state
    if labels:
        table = open_table(data, [*state, *labels], columns=columns) if data else Table("", list(labels))
        section["questions"] = proposal.propose_questions(table, labels, types, criteria)
    return section


def _propose(
    folder: Path,
    sources: Mapping[str, Path],
    names: Mapping[str, str],
    section: dict[str, Any],
    kind: str | None,
    left_out: Mapping[str, str],
    *,
    is_first: bool,
) -> str:
    """`is_first`: the first model will have few labels to learn, or none."""
    try:
        given = DataParams.model_validate({key: str(path) for key, path in sources.items()} | section)
    except ValidationError as refusal:
        raise UserError(f"--criteria: {refusal.errors()[0]['msg'].removeprefix('Value error, ')}.") from None
    with tempfile.TemporaryFile() as scratch:
        files = {split: [str(sources[split])] for split in SPLITS if split in sources}
        dataset = Dataset(Path(), files, given, OptionOrder(folder), scratch)
        pool = sum(1 for _ in unlabelled_records(Path(), patterns(given.unlabelled), given, dataset, Counter()))
        if not (pool or dataset.assignment.count("train")):
            raise UserError(f"{given.unlabelled} has no message to start from. Check the file, and --state.")
        rows = len(dataset.assignment.places) - (dataset.assignment.count("test") if given.test else 0)
        schema = learn_schema([record for record, _, _ in islice(dataset, SURVEYED)], notes := list[str]())
        model = list(
            proposal.first_model_lines(kind, dataset) if is_first else proposal.model_lines(kind, dataset, rows, schema)
        )
    for note in [*notes, *dataset.notes, *aside_notes(dataset.aside)]:
        log.warning("%s", note)
    lines = [
        "# `deciderflow params` lists every key. `deciderflow doctor` shows the values chosen for this data.",
        *_data_lines(dict[str, Any](names.items()) | section, dataset.labels.fixed.questions, left_out),
        *model,
    ]
    return "\n".join(lines) + "\n"


def _data_lines(
    section: Mapping[str, Any], questions: Mapping[str, Question], left_out: Mapping[str, str]
) -> Iterator[str]:
    yield "data:"
    yield from (
        f"  {key}: {_yaml(value)}{REMARKS.get(key, '')}" for key, value in section.items() if key != "questions"
    )
    if left_out:
        yield "  # The model does not read these columns. Add one to `state` if it is known before the decision."
    yield from (f"  #   {quoted(name)} {why}." for name, why in left_out.items())
    if "questions" in section:
        yield "  questions:  # The model reads the instructions, so put them in your own words."
    for id, asked in section.get("questions", {}).items():
        yield f"    {_yaml(id)}:"
        remarks = {"empty_means_none": "  # true if an empty cell says that no label applies"}
        yield from (f"      {key}: {_yaml(value)}{remarks.get(key, '')}" for key, value in asked.items())
        if asked["type"] == "choice" and isinstance(asked.get("criteria"), list) and "unlabelled" in section:
            yield "      # The model reads these names. To say more: `criteria: {NAME: what it covers, ...}`."
        if asked["type"] == "choice" and "criteria" not in asked:
            options = questions[id].names
            yield f"      # The {len(options)} options are the labels seen: {listed(options, 5)}."
            if None not in map(as_number, options):
                yield "      # If they are levels, set `type: score`. If not, name them: `criteria: {1: its meaning}`."


def _yaml(value: Any) -> str:
    """On one line, in quotes where YAML would read it as something else."""
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.default_flow_style, writer.width = True, 10**6
    writer.dump([value], text)
    return text.getvalue().strip()[1:-1]


def _fill(folder: Path, copies: Mapping[str, Path], params: str, *, track: bool) -> None:
    try:
        for name, source in copies.items():
            if (folder / name).exists() and not filecmp.cmp(source, folder / name, shallow=False):
                raise UserError(f"{folder / name} exists and differs from {source}. Rename one, or choose another DIR.")
        had_git = (folder / ".git").exists()
        create_workspace(folder)
        for name, source in copies.items():
            if not (folder / name).exists():
                shutil.copyfile(source, folder / name)
        if track:
            track_data(folder, [folder / name for name in copies])
        write_text(Workspace(folder).params_file, params)
        if not had_git:
            data = ["data/.gitignore", *(f"{name}.dvc" for name in copies)] if track else list(copies)
            commit_first(folder, ["params.yaml", "dvc.yaml", "prefect.yaml", ".gitignore", ".dvc", ".dvcignore", *data])
    except OSError as error:
        raise UserError(f"Cannot write in {folder} ({error.strerror}). Choose another folder.") from None
