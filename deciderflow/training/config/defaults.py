"""The values of keys that the user left out: from the data, the recipe, the base and the kind's defaults."""

import inspect
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import JsonValue

from deciderflow.core.errors import UserError
from deciderflow.core.files import text_hash, write_text
from deciderflow.core.formats.base_model import Base
from deciderflow.core.formats.inputs import DataFile
from deciderflow.core.formats.training import Lineage
from deciderflow.core.params import Params
from deciderflow.core.params.data import DataParams
from deciderflow.core.params.defaults import MULTILINGUAL_BASE, RAW, RELEASED, SMALL_BASE, Default, Situation
from deciderflow.core.params.settings import Layers, Settings, resolve
from deciderflow.core.workspace import Workspace
from deciderflow.data import language
from deciderflow.data.tables.table import open_table, state_columns
from deciderflow.models.kinds import KINDS
from deciderflow.training.config.bases import KEPT, encoder_key


class Survey(NamedTuple):
    rows: int
    foreign_share: float

    @property
    def foreign(self) -> bool:
        return self.foreign_share >= language.FOREIGN_SHARE


def survey(workspace: Workspace, data: DataParams, files: Sequence[DataFile], memory: str = "rows") -> Survey | None:
    """None for files that are no table, or whose fault prepare_data will tell. No file is read twice."""
    path, known = workspace.local / f"{memory}.json", {}
    with suppress(FileNotFoundError, ValueError):
        known = json.loads(path.read_bytes())
    reading = repr((data.state, data.columns, inspect.getsource(language)))
    keys = [text_hash(reading + repr(file)) for file in files]
    try:
        surveys = [
            Survey(*known[key]) if key in known else _read(workspace, data, file)
            for key, file in zip(keys, files, strict=True)
        ]
    except UserError:
        return None
    write_text(path, json.dumps(dict(zip(keys, surveys, strict=True))))
    rows = sum(part.rows for part in surveys)
    return Survey(rows, sum(part.rows * part.foreign_share for part in surveys) / max(1, rows))


def _read(workspace: Workspace, data: DataParams, file: DataFile) -> Survey:
    table = open_table(workspace.root / file.path, state_columns(data.state), columns=data.columns)
    state_of, rows = table.state_reader(data.state), 0

    def states() -> Iterator[JsonValue]:
        nonlocal rows
        for row in table.rows:
            rows += 1
            if (state := state_of(row)) is not None:
                yield state

    share = language.foreign_share(states())
    return Survey(rows, share)


# For a kind whose base is no sentence encoder itself.
GUARD_DEFAULTS = [Default({"calibrate.encoder": MULTILINGUAL_BASE}, foreign=True)]


class Circumstances(NamedTuple):
    """What the defaults follow, besides the parameters."""

    rows: int | None
    foreign: bool
    kept: Mapping[str, str]  # by kind: the sentence encoder that the workspace has


def with_base(settings: Settings, found: Circumstances) -> Settings:
    """With the base that the workspace has, or that its kind and data call for, where the user names none."""
    situation = Situation("", "", "", _used(settings.params, found.rows), found.foreign)
    return resolve(settings.given, _layers(settings.params, situation, found.kept))


def with_defaults(
    settings: Settings, lineage: Lineage | None, base: Base, found: Circumstances, layers: Layers
) -> tuple[Settings, Situation]:
    """`lineage` is that of a base that deciderflow trained, and `layers` outrank every default."""
    filled = {
        **layers,
        "as the base was trained": inherited_values(lineage) if lineage else {},
        "as the base is": {"model.kind": base.kind} if base.kind != settings.params.model.kind else {},
    }
    params = resolve(settings.given, filled).params
    situation = Situation("", "", "", _used(params, found.rows), found.foreign)
    model = resolve(settings.given, filled | _layers(params, situation, found.kept)).params.model
    # Label rows from a probe stand for options, not letters, so such a model is tuned further as a raw base is.
    raw = base.decider_config is None or (lineage is not None and lineage.model.label_rows == "probe")
    situation = situation._replace(base=RAW if raw else RELEASED, method=model.method, layout=model.layout)
    return resolve(settings.given, filled | _layers(params, situation, found.kept)), situation


def _used(params: Params, rows: int | None) -> int | None:
    return rows and min(rows, params.train.max_records or rows)


def _layers(params: Params, situation: Situation, kept: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    kind, layers = params.model.kind, dict[str, dict[str, Any]]()
    for default in (*KINDS[kind].DEFAULTS, *(GUARD_DEFAULTS if kind == "decoder" else ())):
        if default.applies(situation):
            source = f"default for {default.conditions or kind}"
            layers[source] = default.values | layers.get(source, {})
    # It is named as kept only where that matters, so that a second run writes what the first did.
    key = encoder_key(kind)
    if kind in kept and kept[kind] != next((layer[key] for layer in layers.values() if key in layer), SMALL_BASE):
        return {KEPT: {key: kept[kind]}} | layers
    return layers


def inherited_values(lineage: Lineage) -> dict[str, Any]:
    """A base that deciderflow trained answers well only as it was trained."""
    kept = ("layout", "max_state_tokens", "label_rows", "pooling_depth")
    model = {f"model.{name}": getattr(lineage.model, name) for name in kept}
    return model | {"train.shuffle_options": lineage.train.shuffle_options}
