"""What a run came to, as its outputs tell it."""

import json
from collections.abc import Iterator

from deciderflow.core.errors import UserError
from deciderflow.core.workspace import Workspace


class RejectionError(UserError):
    """Every stage ran, and the gate kept the model back."""

    exit_code = 1


def training_run_id(workspace: Workspace) -> str:
    # Not through TrainingRun, whose imports would slow a run that has nothing to do.
    return str(json.loads((workspace.train / "run.json").read_bytes())["mlflow_run"])


def check_release(workspace: Workspace) -> None:
    """The register stage exits 0 whatever its verdict, so that DVC records it."""
    from deciderflow.core.formats.versions import Release, release_file

    release = Release.read(release_file(workspace))
    if not release.accepted:
        reasons = "".join(f"\n  {reason}" for reason in release.reasons)
        raise RejectionError(f"The release gate rejected this model, which stays in out/model for study:{reasons}")


def closing_lines(workspace: Workspace) -> Iterator[str]:
    """The verdict, and the commands to run next."""
    from deciderflow.core.formats.versions import Index, Release, release_file
    from deciderflow.models.calls import serve_commands
    from deciderflow.models.folder import ModelFolder

    release, index = Release.read(release_file(workspace)), Index.of(workspace)
    yield from (release.summary, "Report: out/report.html", "What holds now: deciderflow status")
    champion = index.get("champion")
    if not (release.accepted and champion):
        return
    folder = ModelFolder(workspace.root / champion.path)
    if challenger := index.get("challenger"):
        if ModelFolder(workspace.root / challenger.path).questions:
            yield f"\nTo certify {challenger.name}, draw from real messages. An earlier audit's file spares labels:"
            yield "  deciderflow audit draw FILE --rows 200 --out challenger.xlsx"
        yield f"To use it now, and send more decisions to people: deciderflow promote {challenger.name}"
    elif not champion.fault(workspace):
        thresholds = champion.thresholds(workspace)
        yield "\nTo serve it, and to ask it from another terminal:"
        yield from (f"  {each}" for each in serve_commands(folder, None))
        if folder.questions and not all(each.coverage for each in thresholds.questions.values()):
            yield "\nTo certify it, label a sample of real messages. FILE holds them, or is the log of `serve --log`:"
            yield "  deciderflow audit draw FILE --rows 200 --out audit.xlsx"
