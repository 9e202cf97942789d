"""Pin the base model: a folder by its contents, and a Hub name by its commit at the first run."""

from contextlib import suppress
from pathlib import Path
from typing import Self

from deciderflow.core.errors import TransientError, UserError
from deciderflow.core.files import StoredFile
from deciderflow.core.formats.base_model import TEXT_FILES, WEIGHT_FILES, Base
from deciderflow.core.migrations import earlier_bases
from deciderflow.core.params import Params
from deciderflow.core.params.defaults import ENCODER_KEYS
from deciderflow.core.params.given import COMMAND_LINE
from deciderflow.core.params.sections import WITHOUT_GUARD, ModelParams
from deciderflow.core.params.settings import Settings
from deciderflow.core.params.sources import Hashes, is_folder
from deciderflow.core.workspace import Workspace, user_path
from deciderflow.models.folder import ModelFolder

PINS_FILE = "bases.lock.json"
HUB_SECONDS = 10
# The default encoder follows these, so one that is chosen under an override of them is not the workspace's own.
CHOSEN_BY = ("data.train", "data.added", "data.unlabelled", "data.state", "data.columns", "train.max_records")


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
        files = ModelFolder(user_path(workspace.root, model.base))
        _require_weights(model.base, [path.name for path in files.path.iterdir()])
        revision = hashes.of_folder(files.path, TEXT_FILES + WEIGHT_FILES)
        return Base(name=model.base, is_folder=True, revision=revision, decider_config=files.config, kind=files.kind)
    pins = Pins.of(workspace)
    key = f"{model.base}@{model.revision}" if model.revision else model.base
    if key not in pins.bases:
        base = Base(name=model.base, is_folder=False, revision=_commit(model), decider_config=None)
        files = ModelFolder(base.folder(workspace.root, weights=False))
        pins.bases[key] = base.model_copy(update={"decider_config": files.config, "kind": files.kind})
        Pins(bases=pins.bases, kept=pins.kept).write(workspace.root / PINS_FILE)
    return pins.bases[key]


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


def encoder_name(params: Params) -> str | None:
    """The model's sentence encoder."""
    return params.calibrate.encoder if params.model.is_decoder else params.model.base


def kept_bases(workspace: Workspace, rows: int | None) -> dict[str, str]:
    """By kind."""
    pins = Pins.of(workspace)
    return earlier_bases(workspace, pins.bases, rows) if pins.kept is None else pins.kept


def keep_bases(workspace: Workspace, kept: dict[str, str], settings: Settings, *, surveyed: bool) -> None:
    """Adds the choice of this run to `kept`, if it was made from the workspace's own data."""
    kind, name, pins = settings.params.model.kind, encoder_name(settings.params), Pins.of(workspace)
    one_off = any(settings.source(key) == COMMAND_LINE for key in CHOSEN_BY)
    if name and surveyed and not one_off and not settings.is_chosen(ENCODER_KEYS[kind]):
        kept = {kind: name} | kept
    if pins.bases and kept != pins.kept:
        Pins(bases=pins.bases, kept=kept).write(workspace.root / PINS_FILE)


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
