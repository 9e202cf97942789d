"""The upstream training script, kept in the workspace and read as data."""

import difflib
import hashlib
import logging
import os
from pathlib import Path

from pydantic import ValidationError

from deciderflow.core.errors import TransientError, UserError
from deciderflow.core.files import text_hash, write_text
from deciderflow.core.formats.inputs import Recipe, Script
from deciderflow.core.params.given import Overrides, read_given
from deciderflow.core.params.training import RecipeParams
from deciderflow.core.upstream import script as shell
from deciderflow.core.workspace import Workspace

log = logging.getLogger(__name__)
REFRESH = "`deciderflow doctor --refresh-recipe`"


def run(workspace: Workspace, overrides: Overrides | None = None, *, refresh: bool = False) -> None:
    try:
        params = RecipeParams.model_validate(read_given(workspace, overrides).values.get("recipe", {}))
    except ValidationError:
        script = None  # validate_params tells this mistake together with the others
    else:
        script = _obtain(workspace, params, refresh)
    Recipe(script=script).write(workspace.out / "recipe.json")


def _obtain(workspace: Workspace, params: RecipeParams, refresh: bool) -> Script | None:
    # One copy for each address, so that trying another never loses the first.
    name = f"recipes/train-{text_hash(params.url)[:8]}.sh"
    kept = workspace.root / name
    if refresh or not kept.exists():
        if os.environ.get("DECIDERFLOW_NO_FETCH", "0") in ("", "0"):
            _fetch(params, kept, name)
        elif params.mode or refresh:
            raise UserError("The recipe must be downloaded, but DECIDERFLOW_NO_FETCH is set. Unset it.")
        else:
            log.info("The recipe was not downloaded, since DECIDERFLOW_NO_FETCH is set.")
    if not kept.exists():
        return None
    try:
        script = _read(kept.read_bytes(), name, params)
    except ValueError as problem:
        raise UserError(f"{name} is no training script ({problem}). Restore it from git, or run {REFRESH}.") from None
    rates = ", ".join(f"{mode} (lr {flags.get('lr', 'not found')})" for mode, flags in script.modes.items())
    log.info("Recipe %s, sha256 %s: %s", name, script.sha256[:12], rates)
    return script


def _fetch(params: RecipeParams, kept: Path, name: str) -> None:
    from deciderflow.core.upstream.script import (
        Unavailable,  # httpx is slow to import
        Unreadable,  # httpx is slow to import
        download,  # httpx is slow to import
    )

    try:
        content = download(params.url)
        _read(content, params.url, params)
    except (Unreadable, ValueError) as problem:
        failure = f"recipe.url: could not read {params.url} ({problem})."
        if params.mode and not kept.exists():
            remedy = f"`recipe.mode` needs it: check the address, save the script as {name}, or set the mode to null."
            raise (TransientError if isinstance(problem, Unavailable) else UserError)(f"{failure} {remedy}") from None
        log.warning("%s %s", failure, f"{name} stays in use." if kept.exists() else "Training does not need it.")
        return
    text = content.decode()
    if kept.exists():
        before = kept.read_text(encoding="utf-8", errors="replace").splitlines()
        changes = "\n".join(difflib.unified_diff(before, text.splitlines(), name, params.url, lineterm=""))
        log.info("%s", changes or "The recipe has not changed.")
    write_text(kept, text)


def _read(content: bytes, name: str, params: RecipeParams) -> Script:
    text = content.decode("utf-8-sig").replace("\r\n", "\n")
    if text.lstrip().startswith("<"):
        raise ValueError("it is a web page: give the address of the raw file")
    modes = shell.modes(text)
    sha256 = hashlib.sha256(content).hexdigest()
    if params.sha256 and params.sha256.lower() != sha256:
        raise UserError(f"recipe.sha256: {name} has the hash {sha256}. Read it and set that hash, or run {REFRESH}.")
    return Script(path=name, sha256=sha256, header=shell.header(text), modes=modes)
