"""What a run came to, in words: the gate's verdict, the report's banner, and the commands to run next."""

import html
import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from deciderflow.core.errors import UserError
from deciderflow.core.formats.evidence import VERDICT_PLACE
from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.core.formats.versions import Index, Release, Version, release_file
from deciderflow.core.text import listed
from deciderflow.core.workspace import Workspace
from deciderflow.registry.succession import rank


class RejectionError(UserError):
    """Every stage ran, and the gate kept the model back."""

    exit_code = 1


def training_run_id(workspace: Workspace) -> str:
    # Not through TrainingRun, whose imports would slow a run that has nothing to do.
    return str(json.loads((workspace.train / "run.json").read_bytes())["mlflow_run"])


def check_release(workspace: Workspace) -> None:
    """The register stage exits 0 whatever its verdict, so that DVC records it."""
    release = Release.read(release_file(workspace))
    if not release.accepted:
        reasons = "".join(f"\n  {reason}" for reason in release.reasons)
        raise RejectionError(f"The release gate rejected this model, which stays in out/model for study:{reasons}")


def verdict(workspace: Workspace) -> str:
    return Release.read(release_file(workspace)).summary


def closing_lines(workspace: Workspace, *, is_reviewed: bool) -> Iterator[str]:
    """The verdict, and the commands to run next."""
    from deciderflow.models.calls import serve_commands
    from deciderflow.models.folder import ModelFolder

    release, index = Release.read(release_file(workspace)), Index.of(workspace)
    yield from (release.summary, "Report: out/report.html", "What holds now: deciderflow status")
    champion = index.get("champion")
    if not (release.accepted and champion):
        return
    folder = ModelFolder(workspace.root / champion.path)
    if challenger := index.get("challenger"):
        is_asked = ModelFolder(workspace.root / challenger.path).questions
        if is_asked and is_reviewed:
            yield f"\nTo let {challenger.name} take over, keep labelling the checks:"
            yield "  deciderflow checks --out checks.xlsx"
        elif is_asked:
            yield f"\nTo certify {challenger.name}, draw from real messages. An earlier audit's file spares labels:"
            yield "  deciderflow audit draw FILE --rows 200 --out challenger.xlsx"
        yield f"To use it now, and send more decisions to people: deciderflow promote {challenger.name}"
    elif is_reviewed and folder.questions:
        yield "\nThe checks decide what it clears. To label the next ones:"
        yield "  deciderflow checks --out checks.xlsx"
    elif not champion.fault(workspace):
        thresholds = champion.thresholds(workspace)
        if folder.questions and not any(own.test_rows or own.coverage for own in thresholds.questions.values()):
            yield "\nTo teach it and to certify it, start the review page, and open the address that it prints:"
            yield "  deciderflow serve --review"
            return
        yield "\nTo serve it, and to ask it from another terminal:"
        yield from (f"  {command}" for command in serve_commands(folder, None))
        if folder.questions and not all(question.coverage for question in thresholds.questions.values()):
            yield "\nTo certify it, label a sample of real messages. FILE holds them, or is the log of `serve --log`:"
            yield "  deciderflow audit draw FILE --rows 200 --out audit.xlsx"


def summary(
    workspace: Workspace,
    accepted: bool,
    version: Version | None,
    index: Index,
    set_aside: Version | None,
    *,
    is_reviewed: bool,
) -> str:
    """`set_aside` is an earlier version of the same data and parameters, if the champion was chosen over it."""
    renamed = _about_aliases(workspace, index)
    stays = "There is no champion yet." if index.champion is None else f"The champion stays v{index.champion}."
    if not accepted:
        return f"{renamed}This model fails the gate. {stays}"
    if version is None:
        return f"This experiment passes the gate. {stays} To release it, `dvc exp apply` it and run again."
    if version.number == index.champion:
        off = "" if version.fault(workspace) else about_withdrawn(version.thresholds(workspace))
        return f"This model is the champion, {version.name}, in {version.path}. {off}".rstrip()
    if version.number == index.challenger:
        until = (
            "goes on until the checks show that this one clears as much. Then it takes over by itself."
            if is_reviewed
            else "has stronger evidence, and goes on until this one is certified too."
        )
        return renamed + (
            f"This model is the challenger, {version.name}, in {version.path}. The champion, v{index.champion}, {until}"
        )
    for role in ("challenger", "champion"):
        if (holder := index.get(role)) and _is_audit_of(workspace, holder, version):
            return f"This model is {version.name}. The {role}, {holder.name}, is the same model after an audit."
    # Its audits may have made later versions of it, which are the ones to go back to.
    best = next((later for later in reversed(index.versions) if _is_audit_of(workspace, later, version)), version)
    why = f", with the data and parameters of {set_aside.name}, which was set aside" if set_aside else " already"
    if not set_aside and index.aliases and version == index.versions[-1]:
        why = ", and is not in use"
    return f"{renamed}This model is {version.name}{why}. {stays} `deciderflow promote {best.name}` changes that."


def _about_aliases(workspace: Workspace, index: Index) -> str:
    if not (index.aliases and (champion := index.get("champion"))):
        return ""
    from deciderflow.models.folder import ModelFolder
    from deciderflow.registry.renaming import about_aliases

    questions = ModelFolder(workspace.root / champion.path).questions
    return "".join(f"{sentence} " for sentence in about_aliases(champion.name, questions, index.aliases))


def about_withdrawn(thresholds: Thresholds) -> str:
    """For a version that the test set alone has judged."""
    names = dict.fromkeys(name for (name, _), rule in thresholds.rules.items() if rule.audit and not rank(rule))
    return f"The rule of {listed(names)} was withdrawn, so only real traffic can certify it again." * bool(names)


def with_verdict(report: Path, version: int | None, sentences: Sequence[str], *, accepted: bool) -> str:
    """A page stays as it is while the facts move on, so it says which day it speaks of."""
    text = html.escape(" ".join(sentences).replace("`", ""))
    verdict = "Rejected" if not accepted else "Released" if version else "Passed"
    subject = f"v{version}" if version and accepted else "a model with no version"
    banner = (
        f'<p class="notice {"success" if accepted else "failure"}"><b>{verdict}.</b> This report describes '
        f"{subject} on {datetime.now(UTC):%Y-%m-%d}. "
        f"{'The verdict on that day: ' * bool(text.strip())}{text} "
        "For what holds now, run <code>deciderflow status</code>.</p>"
    )
    return VERDICT_PLACE.sub(lambda _: banner, report.read_text(encoding="utf-8"), count=1)


def release_report(report: Path, release: Release) -> str:
    return with_verdict(report, release.version, [release.summary, *release.reasons], accepted=release.accepted)


def _is_audit_of(workspace: Workspace, later: Version, version: Version) -> bool:
    """Whether `later` is that version after an audit, at the same targets."""
    if later.model_hash != version.model_hash or version.fault(workspace) or later.fault(workspace):
        return False
    new, old = (one.thresholds(workspace).rules.values() for one in (later, version))
    return any(rule.audit for rule in new) and [rule.max_error for rule in new] == [rule.max_error for rule in old]
