"""The gate's verdict in words, and at the top of the report."""

import html
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from deciderflow.core.artifacts.evidence import VERDICT_PLACE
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
        return f"This model is the champion, {version.name}, in {version.path}.{_withdrawn(workspace, version, index)}"
    if version.number == index.challenger:
        return (
            f"This model is the challenger, {version.name}, in {version.path}. "
            f"The champion, v{index.champion}, has stronger evidence, and goes on until this one is certified too."
        )
    for role in ("challenger", "champion"):
        if (holder := index.get(role)) and holder.model_hash == version.model_hash and _is_audited(workspace, holder):
            return f"This model is {version.name}. The {role}, {holder.name}, is the same model after an audit."
    return f"This model is {version.name} already. {stays} `deciderflow promote {version.name}` changes that."


def _withdrawn(workspace: Workspace, version: Version, index: Index) -> str:
    if not (gone := index.withdrawn(version)):
        return ""
    rules = version.thresholds(workspace).rules
    names = dict.fromkeys(key[0] for key in gone if key in rules and not rank(rules[key]))
    return f" An audit withdrew the rule of {listed(names)}, so only a new audit can certify it." * bool(names)


def _is_audited(workspace: Workspace, version: Version) -> bool:
    return not version.fault(workspace) and any(rule.audit for rule in version.thresholds(workspace).rules.values())


def with_verdict(report: Path, version: str | None, sentences: Sequence[str], *, accepted: bool) -> str:
    """A page stays as it is while the facts move on, so it says which day it speaks of."""
    text = html.escape(" ".join(sentences).replace("`", ""))
    verdict = "Rejected" if not accepted else "Released" if version else "Passed"
    banner = (
        f'<p class="{"released" if accepted else "loss"}"><b>{verdict}.</b> This report describes '
        f"{version if version and accepted else 'a model with no version'} on {datetime.now(UTC):%Y-%m-%d}. {text} "
        "For what holds now, run <code>deciderflow status</code>.</p>"
    )
    return VERDICT_PLACE.sub(lambda _: banner, report.read_text(encoding="utf-8"), count=1)
