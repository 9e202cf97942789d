"""A workspace keeps the sentence encoder that its first run chose, however its data grows."""

import json

from deciderflow.core.params import last_section
from deciderflow.core.params.defaults import LARGE_BASE, SMALL_BASE, Situation, default_value
from deciderflow.core.params.given import COMMAND_LINE, FILE, read_given
from deciderflow.core.workspace import Workspace
from deciderflow.models.kinds import KINDS
from deciderflow.stages.validate_params.pinning import PINS_FILE, Pins
from deciderflow.stages.validate_params.settings import Settings

KEPT = f"kept in {PINS_FILE}"
# The choice follows these, so one that is made under an override of them is not the workspace's own.
CHOSEN_BY = ("data.train", "data.added", "data.state", "data.columns", "train.max_records")
EARLIER_DEFAULTS = (SMALL_BASE, LARGE_BASE)


def encoder_key(kind: str) -> str:
    """The key that names a model's sentence encoder."""
    return "calibrate.encoder" if KINDS[kind].ANSWERS_ANY else "model.base"


def encoder_name(settings: Settings) -> str | None:
    section, name = encoder_key(settings.params.model.kind).split(".")
    found: str | None = getattr(getattr(settings.params, section), name)
    return found


def kept_bases(workspace: Workspace, rows: int | None) -> dict[str, str]:
    """By kind."""
    pins = Pins.of(workspace)
    return _from_earlier_runs(Workspace(workspace.root), pins, rows) if pins.kept is None else pins.kept


def keep_bases(workspace: Workspace, kept: dict[str, str], settings: Settings, *, surveyed: bool) -> None:
    """Adds the choice of this run to `kept`, if it was made from the workspace's own data."""
    kind, name, pins = settings.params.model.kind, encoder_name(settings), Pins.of(workspace)
    one_off = any(settings.source(key) == COMMAND_LINE for key in CHOSEN_BY)
    if name and surveyed and not one_off and not settings.is_chosen(encoder_key(kind)):
        kept = {kind: name} | kept
    if pins.bases and kept != pins.kept:
        Pins(bases=pins.bases, kept=kept).write(workspace.root / PINS_FILE)


def _from_earlier_runs(workspace: Workspace, pins: Pins, rows: int | None) -> dict[str, str]:
    """Runs that kept no record still left their parameters, or in a clone at least their pins."""
    if model := last_section(workspace, "model"):
        kind, path = model.get("kind", "decoder"), workspace.inputs("sources")
        sources = json.loads(path.read_bytes())["sources"] if path.exists() else {}
        key = encoder_key(kind)
        if COMMAND_LINE not in (sources.get("model.kind"), sources.get(key)):
            section, field = key.split(".")
            name = last_section(workspace, section).get(field)
            return {kind: name} if name in EARLIER_DEFAULTS and sources.get(key) != FILE else {}
    elif not (workspace.root / "dvc.lock").exists():
        return {}
    kind = "encoder" if read_given(workspace, {}).values.get("model", {}).get("kind") == "encoder" else "decoder"
    # A search pins them both. The plain run's then followed the rows.
    by_rows = default_value(KINDS["encoder"].DEFAULTS, Situation("", "", "", rows), "model.base")
    names = (by_rows, *EARLIER_DEFAULTS) if kind == "encoder" else (SMALL_BASE,)
    return next(({kind: name} for name in names if name in pins.bases), {})
