"""The values of keys that the user left out, from the data, the recipe and the base, and advice on those chosen."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import JsonValue

from deciderflow.core.errors import UserError
from deciderflow.core.files import file_hash, text_hash, write_text
from deciderflow.core.findings import Finding, recommendation, warning
from deciderflow.core.formats.base_model import Base
from deciderflow.core.formats.inputs import DataFile, Library, Recipe
from deciderflow.core.formats.training import Lineage
from deciderflow.core.params import Params
from deciderflow.core.params.defaults import (
    COUNTERPARTS,
    ENCODER_KEYS,
    ENGLISH_BASES,
    IMPLIED,
    MULTILINGUAL_BASE,
    RAW,
    RELEASED,
    SMALL_BASE,
    Advice,
    Default,
    Situation,
    idle,
)
from deciderflow.core.params.given import COMMAND_LINE
from deciderflow.core.params.sections import DataParams
from deciderflow.core.params.settings import RIVALS, Layers, Settings, resolve
from deciderflow.core.workspace import Workspace
from deciderflow.data import language
from deciderflow.data.tables.table import open_table, state_columns
from deciderflow.models.kinds import KINDS
from deciderflow.training.config.bases import PINS_FILE, encoder_name

# For a kind whose base is no sentence encoder itself.
GUARD_DEFAULTS = [Default({"calibrate.encoder": MULTILINGUAL_BASE}, foreign=True)]
UPSTREAM_PATHS = ("model", "data", "out")  # flags for what the workspace has of its own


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
    reading = repr((data.state, data.columns, file_hash(Path(language.__file__))))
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


def recipe_values(mode: str, recipe: Recipe, library: Library) -> dict[str, Any]:
    """The script's flags, over the defaults of the trainer that it calls."""
    modes = recipe.script.modes if recipe.script else {}
    if mode not in modes:
        raise UserError(f"recipe.mode: the script has no mode `{mode}`. It has: {', '.join(modes) or 'none'}.")
    flags = {option.name: option.default for option in library.options if option.default is not None} | modes[mode]
    if flags.get("train_cap") in (0, "0"):  # upstream's word for no cap
        del flags["train_cap"]
    return IMPLIED | {COUNTERPARTS[flag]: value for flag, value in flags.items() if flag in COUNTERPARTS}


def with_base(settings: Settings, data: Situation, kept: Mapping[str, str]) -> Settings:
    """With the base that the workspace has `kept`, or that its kind and data call for, where the user names none."""
    return resolve(settings.given, _layers(settings.params, _limited(data, settings.params), kept))


def with_defaults(
    settings: Settings, base: Base, lineage: Lineage | None, data: Situation, kept: Mapping[str, str], layers: Layers
) -> tuple[Settings, Situation]:
    """`lineage` is that of a base that deciderflow trained, and `layers` outrank every default."""
    filled = {
        **layers,
        "as the base was trained": _inherited_values(lineage) if lineage else {},
        "as the base is": {"model.kind": base.kind} if base.kind != settings.params.model.kind else {},
    }
    params = resolve(settings.given, filled).params
    situation = _limited(data, params)
    # Most defaults follow the method, which has a default itself.
    model = resolve(settings.given, filled | _layers(params, situation, kept)).params.model
    # Label rows from a probe stand for options, not letters, so such a model is tuned further as a raw base is.
    raw = base.decider_config is None or (lineage is not None and lineage.model.label_rows == "probe")
    situation = situation._replace(base=RAW if raw else RELEASED, method=model.method, layout=model.layout)
    return resolve(settings.given, filled | _layers(params, situation, kept)), situation


def _limited(data: Situation, params: Params) -> Situation:
    return data._replace(rows=data.rows and min(data.rows, params.train.max_records or data.rows))


def _layers(params: Params, situation: Situation, kept: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    kind, layers = params.model.kind, dict[str, dict[str, Any]]()
    for default in (*KINDS[kind].DEFAULTS, *(GUARD_DEFAULTS if kind == "decoder" else ())):
        if default.applies(situation):
            source = f"default for {default.conditions or kind}"
            layers[source] = default.values | layers.get(source, {})
    # It is named as kept only where that matters, so that a second run writes what the first did.
    key = ENCODER_KEYS[kind]
    if kind in kept and kept[kind] != next((layer[key] for layer in layers.values() if key in layer), SMALL_BASE):
        return {f"kept in {PINS_FILE}": {key: kept[kind]}} | layers
    return layers


def _inherited_values(lineage: Lineage) -> dict[str, Any]:
    """A base that deciderflow trained answers well only as it was trained."""
    kept = ("layout", "max_state_tokens", "label_rows", "pooling_depth")
    model = {f"model.{name}": getattr(lineage.model, name) for name in kept}
    return model | {"train.shuffle_options": lineage.train.shuffle_options}


def advice(settings: Settings, situation: Situation, base: Base) -> Iterator[Finding]:
    params = settings.params
    found = (*_on_base(params, situation, base), *KINDS[params.model.kind].advise(params, situation), *_on_rest(params))
    for key, finding, if_chosen in found:
        section, name = key.split(".")
        values = getattr(params, section)
        resting = [None] if settings.source(key) == COMMAND_LINE else [None, type(values).model_fields[name].default]
        at_rest = if_chosen and getattr(values, name) in resting
        if if_chosen in (None, settings.is_chosen(key)) and not at_rest:
            yield finding.model_copy(update={"message": settings.about(key, finding.message)})


def _on_base(params: Params, situation: Situation, base: Base) -> Iterator[Advice]:
    if base.kind != (kind := params.model.kind):
        message = f"it is a base for the {base.kind} kind, and `model.kind` is `{kind}`. Remove one of the two."
        yield Advice("model.base", warning(message))
    if situation.foreign and (name := encoder_name(params)) in ENGLISH_BASES:
        message = (
            f"{name} knows only English, and your data has other languages. Those messages get worse answers, "
            f"and one that it cannot read never clears. Set `{ENCODER_KEYS[kind]}: {MULTILINGUAL_BASE}`."
        )
        yield Advice(ENCODER_KEYS[kind], warning(message))


def _on_rest(params: Params) -> Iterator[Advice]:
    train, hardware = params.train, params.hardware
    if train.optimizer == "sgd":
        yield Advice("train.lr", recommendation("this rate suits Adam. For SGD, start from 0.01."), if_chosen=False)
    yield from (idle(f"train.{weak}", f"`train.{strong}` is set") for weak, strong in RIVALS if getattr(train, strong))
    if hardware.processes * hardware.machines == 1 and hardware.strategy == "fsdp":
        yield idle("hardware.strategy", "there is one process")
    if hardware.machines > 1 and hardware.address.startswith(("127.", "localhost")):
        yield Advice("hardware.address", warning("other machines cannot reach it. Give machine 0's host."))


def about_upstream(library: Library, recipe: Recipe) -> Iterator[Finding]:
    flags = [option.name for option in library.options]
    flags += [flag for mode in (recipe.script.modes.values() if recipe.script else ()) for flag in mode]
    known = (*COUNTERPARTS, *UPSTREAM_PATHS)
    if unknown := ", ".join(f"--{flag}" for flag in dict.fromkeys(flags) if flag not in known):
        yield warning(f"decider-ai {library.version} trains with {unknown}, which deciderflow has no counterpart for.")
