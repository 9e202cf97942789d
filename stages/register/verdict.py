"""The gate's verdict in words, and at the top of the report."""

import html
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from deciderflow.core.artifacts.evidence import VERDICT_PLACE
from deciderflow.core.artifacts.thresholds import Thresholds
from deciderflow.core.artifacts.versions import Index, Version
from deciderflow.core.data.text import listed
from deciderflow.core.workspace import Workspace
from deciderflow.stages.register.succession import rank


def summary(workspace: Workspace, accepted: bool, version: Version | None, index: Index) -> str:
    stays = "There is no champion yet." if index.champion is None else f"The champion stays v{index.champion}."
    if not accepted:
        return f"This model fails the gate. {stays}"
    if version is None:
        return f"This experiment passes the gate. {stays} To release it, `dvc exp apply` it and run again."
    if version.number == index.champion:
        off = "" if version.fault(workspace) else about_withdrawn(version.thresholds(workspace))
        return f"This model is the champion, {version.name}, in {version.path}. {off}".rstrip()
    if version.number == index.challenger:
        return (
            f"This model is the challenger, {version.name}, in {version.path}. "
            f"The champion, v{index.champion}, has stronger evidence, and goes on until this one is certified too."
        )
    for role in ("challenger", "champion"):
        if (holder := index.get(role)) and _is_audited_twin(workspace, holder, version):
            return f"This model is {version.name}. The {role}, {holder.name}, is the same model after an audit."
    # Its audits may have made later versions of it, which are the ones to go back to.
    twins = (later for later in reversed(index.versions) if _is_audited_twin(workspace, later, version))
    best = next(twins, version)
    return f"This model is {version.name} already. {stays} `deciderflow promote {best.name}` changes that."


def about_withdrawn(thresholds: Thresholds) -> str:
    """For a version that the test set alone has judged."""
    names = dict.fromkeys(name for (name, _), rule in thresholds.rules.items() if rule.audit and not rank(rule))
    return f"An audit withdrew the rule of {listed(names)}, so only a new audit can certify it." * bool(names)


def _is_audited_twin(workspace: Workspace, later: Version, version: Version) -> bool:
    if later.model_hash != version.model_hash or version.fault(workspace) or not _is_audited(workspace, later):
        return False
    limits = ([rule.max_error for rule in one.thresholds(workspace).rules.values()] for one in (later, version))
    return next(limits) == next(limits)


def _is_audited(workspace: Workspace, version: Version) -> bool:
    return not version.fault(workspace) and any(rule.audit for rule in version.thresholds(workspace).rules.values())


def with_verdict(report: Path, version: str | None, sentences: Sequence[str], *, accepted: bool) -> str:
    """A page stays as it is while the facts move on, so it says which day it speaks of."""
    text = html.escape(" ".join(sentences).replace("`", ""))
    verdict = "Rejected" if not accepted else "Released" if version else "Passed"
    banner = (
        f'<p class="{"released" if accepted else "loss"}"><b>{verdict}.</b> This report describes '
        f"{version if version and accepted else 'a model with no version'} on {datetime.now(UTC):%Y-%m-%d}. "
        f"{'The verdict on that day: ' * bool(text.strip())}{text} "
        "For what holds now, run <code>deciderflow status</code>.</p>"
    )
    return VERDICT_PLACE.sub(lambda _: banner, report.read_text(encoding="utf-8"), count=1)
