"""Pin the base model: a folder by its contents, and a Hub name by its commit at the first run."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Self

from deciderflow.core.errors import TransientError, UserError
from deciderflow.core.files import StoredFile
from deciderflow.core.formats.base_model import TEXT_FILES, WEIGHT_FILES, Base
from deciderflow.core.params import last_section
from deciderflow.core.params.defaults import LARGE_BASE, SMALL_BASE, Situation, default_value
from deciderflow.core.params.given import COMMAND_LINE, FILE, read_given
from deciderflow.core.params.release import WITHOUT_GUARD
from deciderflow.core.params.settings import Settings
from deciderflow.core.params.sources import Hashes, is_folder
from deciderflow.core.params.training import ModelParams
from deciderflow.core.workspace import Workspace, user_path
from deciderflow.models.folder import ModelFolder
from deciderflow.models.kinds import KINDS

PINS_FILE = "bases.lock.json"
HUB_SECONDS = 10


class Pins(StoredFile):
    """bases.lock.json, which belongs in git. Deleting an entry takes the Hub's newest commit."""

    format: int = 3
    bases: dict[str, Base]  # by name, with `@revision` where one was asked for
    kept: dict[str, str] | None = None  # by kind: the sentence encoder that a run chose. None: no run has said

    @classmethod
    def of(cls, workspace: Workspace) -> Self:
        path = workspace.root / PINS_FILE
        return cls.read(path) if path.exists() else cls(bases={})


def pin_base(workspace: Workspace, model: ModelParams, hashes: Hashes) -> Base:
    if is_folder(workspace.root, model.base):
        folder = user_path(workspace.root, model.base)
        _require_weights(model.base, [path.name for path in folder.iterdir()])
        revision = hashes.of_folder(folder, TEXT_FILES + WEIGHT_FILES)
        return Base(
            name=model.base,
            is_folder=True,
            revision=revision,
            decider_config=ModelFolder(folder).config,
            kind=ModelFolder(folder).kind,
        )
    pins = Pins.of(workspace)
    bases = pins.bases
    key = f"{model.base}@{model.revision}" if model.revision else model.base
    if key not in bases:
        base = Base(name=model.base, is_folder=False, revision=_commit(model), decider_config=None)
        files = ModelFolder(base.folder(workspace.root, weights=False))
        bases[key] = base.model_copy(update={"decider_config": files.config, "kind": files.kind})
        Pins(bases=bases, kept=pins.kept).write(workspace.root / PINS_FILE)
    return bases[key]


def pin_encoder(workspace: Workspace, settings: Settings, hashes: Hashes) -> Base | None:
    """`calibrate.encoder`. Without it a model would clear messages of any sort, so the run fails."""
    if (name := settings.params.calibrate.encoder) is None:
        return None
    try:
        if is_folder(workspace.root, name) and not ModelFolder(user_path(workspace.root, name)).has_weights:
            raise UserError(f"{name} is no folder with a model. Check the path.")
        return pin_base(workspace, ModelParams(base=name), hashes)
    except UserError as problem:
        message = f"{str(problem).removeprefix('model.base: ')} {WITHOUT_GUARD}"
        raise type(problem)(settings.about("calibrate.encoder", message)) from None


def _commit(model: ModelParams) -> str:
    from huggingface_hub import HfApi, errors, hf_hub_download

    try:
        found = HfApi().model_info(model.base, revision=model.revision, timeout=HUB_SECONDS)
    except errors.RevisionNotFoundError:
        raise UserError(f"model.revision: {model.base} has no revision {model.revision}. Check its tags.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise UserError(
            f"model.base: {model.base} is neither a folder in the workspace nor a model on the Hub. "
            "Check the spelling. For a private or gated model, run `hf auth login`."
        ) from None
    except Exception as problem:  # the Hub's client lets its HTTP library's errors through, and that library varies
        if cached := _cached_commit(model):
            return cached
        raise TransientError(
            f"model.base: {model.base} is no folder and is not cached, and the Hub did not answer ({problem}). "
            "Check the name and the network."
        ) from None
    _require_weights(model.base, [file.rfilename for file in found.siblings or []])
    if model.revision:  # for a later run offline: only a download by its name leaves a tag in the cache
        with suppress(Exception):
            hf_hub_download(model.base, "config.json", revision=model.revision)
    return str(found.sha)


def _cached_commit(model: ModelParams) -> str | None:
    """A download by commit leaves no refs/main, so the newest snapshot stands in. One with weights comes first."""
    from huggingface_hub import constants, try_to_load_from_cache

    config = try_to_load_from_cache(model.base, "config.json", revision=model.revision)
    named = [Path(config)] if isinstance(config, str) else []
    repository = Path(constants.HF_HUB_CACHE, "--".join(["models", *model.base.split("/")]))
    others = [] if model.revision else list(repository.glob("snapshots/*/config.json"))
    newest = sorted(others, key=lambda path: path.lstat().st_mtime, reverse=True)
    found = max([*named, *newest], key=lambda path: ModelFolder(path.parent).has_weights, default=None)
    return found.parent.name if found else None


def _require_weights(name: str, files: list[str]) -> None:
    if not any(file.startswith("model") and file.endswith(".safetensors") for file in files):
        raise UserError(f"model.base: {name} has no model*.safetensors. Choose a build that is not GGUF or a pickle.")


KEPT = f"kept in {PINS_FILE}"
# The choice follows these, so one that is made under an override of them is not the workspace's own.
CHOSEN_BY = ("data.train", "data.added", "data.state", "data.columns", "train.max_records")
EARLIER_DEFAULTS = (SMALL_BASE, LARGE_BASE)


def encoder_key(kind: str) -> str:
    """The key that names a model's sentence encoder."""
    return "calibrate.encoder" if kind == "decoder" else "model.base"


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
