"""The values of keys that the user left out: from the recipe, from the base, and from the kind's defaults."""

import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from deciderflow.core.artifacts.base_model import Base
from deciderflow.core.artifacts.inputs import DataFile
from deciderflow.core.artifacts.training import Lineage
from deciderflow.core.data.tables import open_table, state_columns
from deciderflow.core.errors import UserError
from deciderflow.core.files import write_text
from deciderflow.core.params import Params
from deciderflow.core.params.data import DataParams
from deciderflow.core.params.defaults import MANY_ROWS, RAW, RELEASED, Situation
from deciderflow.core.workspace import Workspace
from deciderflow.models.kinds import KINDS
from deciderflow.stages.validate_params.settings import Layers, Settings, resolve


def with_base(settings: Settings, rows: int | None) -> Settings:
    """With the base that the kind and the amount of data call for, where the user names none."""
    return resolve(settings.given, _layers(settings.params, Situation("", "", "", _used(settings.params, rows))))


def with_defaults(
    settings: Settings, lineage: Lineage | None, base: Base, rows: int | None, layers: Layers
) -> tuple[Settings, Situation]:
    """`lineage` is that of a base that deciderflow trained, and `layers` outrank every default."""
    filled = {
        **layers,
        "as the base was trained": inherited_values(lineage) if lineage else {},
        "as the base is": {"model.kind": base.kind} if base.kind != settings.params.model.kind else {},
    }
    params = resolve(settings.given, filled).params
    rows = _used(params, rows)
    model = resolve(settings.given, filled | _layers(params, Situation("", "", "", rows))).params.model
    # Label rows from a probe stand for options, not letters, so such a model is tuned further as a raw base is.
    raw = base.decider_config is None or (lineage is not None and lineage.model.label_rows == "probe")
    situation = Situation(RAW if raw else RELEASED, model.method, model.layout, rows)
    return resolve(settings.given, filled | _layers(params, situation)), situation


def _used(params: Params, rows: int | None) -> int | None:
    return rows and min(rows, params.train.max_records or rows)


def _layers(params: Params, situation: Situation) -> dict[str, dict[str, Any]]:
    layers: dict[str, dict[str, Any]] = {}
    for default in KINDS[params.model.kind].DEFAULTS:
        if default.applies(situation):
            source = f"default for {default.conditions or params.model.kind}"
            layers[source] = default.values | layers.get(source, {})
    return layers


def inherited_values(lineage: Lineage) -> dict[str, Any]:
    """A base that deciderflow trained answers well only as it was trained."""
    kept = ("layout", "max_state_tokens", "label_rows", "pooling_depth")
    model = {f"model.{name}": getattr(lineage.model, name) for name in kept}
    return model | {"train.shuffle_options": lineage.train.shuffle_options}


def training_rows(
    workspace: Workspace, data: DataParams, files: Sequence[DataFile], memory: str = "rows"
) -> int | None:
    """Up to MANY_ROWS. None for files that are no table, or whose fault prepare_data will tell."""
    path, key = workspace.local / f"{memory}.json", repr((files, data.state, data.columns))
    with suppress(FileNotFoundError, ValueError, KeyError):
        return int(json.loads(path.read_bytes())[key])
    wanted = state_columns(data.state)
    tables = (open_table(workspace.root / file.path, wanted, columns=data.columns).rows for file in files)
    try:
        rows = sum(1 for _ in islice(chain.from_iterable(tables), MANY_ROWS))
    except UserError:
        return None
    if not workspace.rehearsal:
        write_text(path, json.dumps({key: rows}))
    return rows
