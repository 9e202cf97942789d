"""What a workspace from an earlier release needs. A stored file whose fields only grew needs nothing but defaults."""

import difflib
import logging
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from deciderflow.core.console import duration
from deciderflow.core.errors import UserError
from deciderflow.core.files import text_hash, write_text
from deciderflow.core.findings import Finding, recommendation, warning
from deciderflow.core.formats.inputs import Sources, TrainInput
from deciderflow.core.formats.training import TrainingRun
from deciderflow.core.params import last_section
from deciderflow.core.params.defaults import ENCODER_KEYS, LARGE_BASE, SMALL_BASE
from deciderflow.core.params.given import COMMAND_LINE, FILE, edit_params, read_given
from deciderflow.core.params.settings import Settings
from deciderflow.core.workspace import Workspace, template

log = logging.getLogger(__name__)

EDITION = 2  # of the defaults. In edition 1, that of deciderflow 0.1, none followed the amount of data
DEFAULTS_LOCK = "defaults.lock.json"  # by which deciderflow 0.2 held a workspace to edition 1
# The hash of each released dvc.yaml that has since changed.
EARLIER_PIPELINES = {"4cb1b60bf12f6f88870e59a1832abce589fd61ed2640040c8a1eb17fc8537577"}
# Stands where the code's fingerprint stood in the names that deciderflow 0.1 gave its stopped runs.
KEYED_CODE = "e508f2cac2e67a69c2e8ed7ef2240c838d5e4f2a6f6550936ae07c2965d62239"


def has_old_defaults(workspace: Workspace) -> bool:
    """A fresh clone has no outputs, and shows its age only by its dvc.yaml."""
    if (workspace.root / DEFAULTS_LOCK).exists():
        return True
    last = _last_sources(workspace)
    return last.edition is None if last else _outdated_pipeline(workspace) is not None


def old_values(without_rows: Settings, now: Settings) -> dict[str, Any]:
    """What params.yaml must say for a run to get the values that it had. `without_rows` counts no data."""
    # deciderflow 0.1 had no `model.kind`, so whoever has set it has had the present defaults since.
    then, today = (now if now.is_chosen("model.kind") else without_rows).params.by_key(), now.params.by_key()
    values = {key: value for key, value in then.items() if value != today[key]}
    if "train.batch_size" in values and then["train.batch_tokens"]:  # or the size would displace a recipe's batch
        values |= {key: then[key] for key in ("train.batch_tokens", "train.accumulation")}
    values["hardware.cpu_bfloat16"] = False
    return {key: value for key, value in values.items() if not now.is_chosen(key)}


def migrate(workspace: Workspace, settings: Settings, values: dict[str, Any]) -> bool:
    """Write the old `values`, if any, and bring dvc.yaml up to date. False: that waits for a later run."""
    # Values that suit one run's overrides may not suit the file.
    overridden = {key[0] for key in settings.given.overridden} & {"data", "model", "recipe", "train"}
    if workspace.dry_run or (values and overridden):
        return not values
    if values:
        edit_params(workspace, values)
        log.info(
            "Wrote %s into params.yaml, so that this workspace keeps the values that it had. "
            "Commit it, or delete those lines to take the newest defaults.",
            ", ".join(values),
        )
    # Only now, since these two are the signs that the values are still to be written.
    (workspace.root / DEFAULTS_LOCK).unlink(missing_ok=True)
    if text_hash(_outdated_pipeline(workspace) or "") in EARLIER_PIPELINES:
        write_text(workspace.root / "dvc.yaml", template("dvc.yaml").read_text(encoding="utf-8"))
        log.info("Upgraded dvc.yaml, which an earlier release of deciderflow wrote. Commit it.")
    return True


def earlier_bases(workspace: Workspace, pinned: Collection[str], rows: int | None) -> dict[str, str]:
    """By kind, the sentence encoder of runs that kept no record of it: from their parameters, or else their pins."""
    if model := last_section(Workspace(workspace.root), "model"):
        kind, last = model.get("kind", "decoder"), _last_sources(workspace)
        key, sources = ENCODER_KEYS[kind], last.sources if last else {}
        if COMMAND_LINE not in (sources.get("model.kind"), sources.get(key)):
            section, field = key.split(".")
            name = last_section(Workspace(workspace.root), section).get(field)
            return {kind: name} if name in (SMALL_BASE, LARGE_BASE) and sources.get(key) != FILE else {}
    elif not (workspace.root / "dvc.lock").exists():
        return {}
    if read_given(workspace, {}).values.get("model", {}).get("kind") != "encoder":
        return {"decoder": SMALL_BASE} if SMALL_BASE in pinned else {}
    # A search pins them both. The plain run of deciderflow 0.2 then took the larger from 500 rows on.
    names = (LARGE_BASE, SMALL_BASE) if rows and rows >= 500 else (SMALL_BASE, LARGE_BASE)
    return next(({"encoder": name} for name in names if name in pinned), {})


def training_key(inputs: TrainInput) -> str:
    """Names a stopped run. Without the code, so that it outlasts an upgrade; later keys count off their defaults."""
    later: dict[str, Any] = {
        "model": {"kind"},
        "base": {"kind"},
        "train": {"teacher"},
        "teacher": True,
        "replay_sha256": True,
    }
    added = inputs.model_dump(include=later, exclude_defaults=True)
    first = inputs.model_copy(update={"code": KEYED_CODE}).model_dump_json(exclude=later)
    return first + "".join(str(value) for value in added.values() if value)


def about_pipeline(workspace: Workspace) -> Iterator[Finding]:
    if (own := _outdated_pipeline(workspace)) is None:
        return
    if text_hash(own) in EARLIER_PIPELINES:
        yield recommendation("dvc.yaml is from an earlier release. The next run with no `--set` upgrades it.")
        return
    current = template("dvc.yaml").read_text(encoding="utf-8").splitlines()
    changes = "\n".join(difflib.unified_diff(own.splitlines(), current, "yours", "this release's", n=1, lineterm=""))
    yield warning(
        "dvc.yaml is from an earlier release and has your edits, so it stays as it is. "
        f"Take over the lines marked + that you lack. The first of them ends this warning.\n{changes}"
    )


def about_trainer(workspace: Workspace, code: str, kind: str) -> Iterator[Finding]:
    trained = Workspace(workspace.root).train  # also in a dry run
    with suppress(UserError):  # there is no model to go stale
        if (run := TrainingRun.of(trained)).code != code and run.model.kind == kind:
            yield warning(
                "deciderflow, or a library that it trains with, has changed since the model in out/ was trained. "
                f"A run therefore trains again, which last took {duration(run.seconds)}. "
                "Released versions stay as they are, and so does a rollback."
            )


def _last_sources(workspace: Workspace) -> Sources | None:
    path = Workspace(workspace.root).inputs("sources")  # also in a dry run
    return Sources.read(path) if path.exists() else None


def _outdated_pipeline(workspace: Workspace) -> str | None:
    """The text of a dvc.yaml that lacks this release's first line."""
    path, marker = workspace.root / "dvc.yaml", template("dvc.yaml").read_text(encoding="utf-8").partition("\n")[0]
    own = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else marker
    return None if marker in own else own
