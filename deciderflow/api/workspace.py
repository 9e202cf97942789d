"""A workspace, with a method for each command. Each imports what it needs when it is called."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from deciderflow.core import workspace as paths
from deciderflow.core.errors import UserError, disk_faults
from deciderflow.core.formats.evidence import METRICS_FILE, REPORT_FILE, Metrics, QuestionMetrics
from deciderflow.core.formats.versions import Release, release_file
from deciderflow.core.params.given import Overrides, overrides_from_environment

if TYPE_CHECKING:
    from deciderflow.api.comparison import Compared
    from deciderflow.api.doctor import Checkup, Section
    from deciderflow.erasure.forget import Forgotten
    from deciderflow.feedback.reviews import Receipt
    from deciderflow.monitoring.check import AuditResult
    from deciderflow.monitoring.drift import Drift
    from deciderflow.monitoring.live import Check
    from deciderflow.monitoring.status import Status
    from deciderflow.tuning.results import SearchResult

FilePath = str | os.PathLike[str]
FilePaths = FilePath | Iterable[FilePath] | None


@dataclass(frozen=True)
class RunResult:
    """What a run came to. A part is empty where `until` stopped the run before it."""

    metrics: dict[str, QuestionMetrics]
    """On the test set, by question id."""
    report: Path | None
    version: str | None
    """Such as `v3`. None where the gate rejected the model."""
    rejections: list[str]
    """The gate's reasons."""
    champion: str | None = None
    """The version in use after the run. It is another where this one waits as the challenger."""


class Workspace(paths.Workspace):
    """A folder with a params.yaml, and all that its runs have made."""

    def __init__(self, folder: FilePath = ".") -> None:
        super().__init__(Path(folder).expanduser().absolute())
        if not self.params_file.is_file():
            raise UserError(f"{self.root} has no params.yaml. Go to a workspace, or make one: deciderflow init DIR")

    @classmethod
    @disk_faults()
    def create(
        cls,
        folder: FilePath,
        data: FilePath | None = None,
        state: str | Sequence[str] = (),
        labels: str | Sequence[str] = (),
        test: FilePath | None = None,
        columns: Sequence[str] | None = None,
        *,
        kind: str | None = None,
        unlabelled: FilePath | None = None,
        types: Mapping[str, str] | None = None,
        criteria: Collection[str] | None = None,
    ) -> Self:
        """Make a workspace for the labelled examples in the file `data`, or for the sample.

        The model reads the columns in `state`, and learns to fill those in `labels`. With no `state` it proposes one,
        and params.yaml says why each other column is left out. `test` is a file to test on,
        in place of a share of `data`. `columns` names the columns of a file with no header. `kind` is `encoder` or
        `decoder`; by default the encoder, if the questions are fixed and there is no CUDA GPU.
        `unlabelled` is a file of states with no labels, for an encoder to learn from. `types` gives
        a label column's type in place of the one proposed, and `criteria` the options of a single one, or a map
        from each to its description. With those and `unlabelled`, `data` may be left out.
        """
        from deciderflow.api.creation import init_workspace

        state, labels = ([names] if isinstance(names, str) else names for names in (state, labels))
        init_workspace(
            Path(folder).expanduser(),
            _path(data),
            state,
            labels,
            _path(test),
            columns,
            kind,
            _path(unlabelled),
            types,
            criteria,
        )
        return cls(folder)

    @disk_faults()
    def doctor(
        self,
        overrides: Overrides | None = None,
        *,
        gpu_memory: float | None = None,
        gpus: int | None = None,
        machines: int | None = None,
        disk: float | None = None,
        refresh_recipe: bool = False,
        on_section: Callable[["Section"], None] | None = None,
    ) -> "Checkup":
        """Check the parameters, the data and the hardware, and train nothing.

        `gpu_memory`, `gpus`, `machines` and `disk` describe a machine to rent, in GiB. `on_section` gets what each
        stage has said, as it ends.
        """
        from deciderflow.api.doctor import Rental, check_up

        rental = Rental(gpu_memory, gpus, machines, disk)
        return check_up(self, _with_environment(overrides), rental, refresh_recipe, on_section)

    @disk_faults()
    def run(self, overrides: Overrides | None = None, *, until: str | None = None) -> RunResult:
        """Run the stages that are out of date, up to the stage `until`, and print their progress.

        `overrides` are parameters by dotted key, as in `{"train.lr": 3e-4}`.
        """
        from deciderflow.flows.repro import read_stages
        from deciderflow.flows.run import run_in_child

        run_in_child(self, _with_environment(overrides), "run", until)
        stages = read_stages(self, until)
        release = Release.read(release_file(self)) if "register" in stages else None
        return RunResult(
            metrics=Metrics.read(self.eval / METRICS_FILE).questions if "evaluate" in stages else {},
            report=(self.out if release else self.eval) / REPORT_FILE if "evaluate" in stages else None,
            version=f"v{release.version}" if release and release.accepted and release.version else None,
            rejections=release.reasons if release else [],
            champion=f"v{release.champion}" if release and release.champion else None,
        )

    @disk_faults()
    def status(self) -> "Status":
        """What holds now: the champion, the challenger, each question's state, and what to do next."""
        from deciderflow.monitoring.status import read_status

        return read_status(self)

    @disk_faults()
    def search(
        self,
        overrides: Overrides | None = None,
        *,
        minutes: float | None = None,
        trials: int | None = None,
        apply: bool = False,
    ) -> "SearchResult":
        """Find the best settings within `minutes` or `trials`. `apply` writes them into params.yaml."""
        from deciderflow.flows.run import run_in_child
        from deciderflow.tuning.results import RESULT_FILE, SearchResult

        run_in_child(self, _with_environment(overrides), "search", minutes, trials, apply)
        return SearchResult.read(self.root / RESULT_FILE)

    @disk_faults()
    def predict(
        self, file: FilePath, out: FilePath | None = None, *, model: FilePath | None = None, review: bool = False
    ) -> None:
        """Write the rows of `file` with their answers to `out`, or print them.

        `model` is a version, a folder or an MLflow run's id. By default it is the champion. `review` keeps the
        decisions, and clears them by the live certificate.
        """
        from deciderflow.serving.prediction import predict

        predict(self, Path(file).expanduser(), None if model is None else os.fspath(model), _path(out), review=review)

    @disk_faults()
    def compare(self, a: FilePath, b: FilePath, out: FilePath | None = None) -> "Compared":
        """Score two versions, folders or runs on the test rows that neither saw. `out` takes the changed answers."""
        from deciderflow.api.comparison import compare

        return compare(self, os.fspath(a), os.fspath(b), _path(out))

    @disk_faults()
    def export(
        self, folder: FilePath, version: str | int | None = None, *, format: str = "folder", quantize: bool = False
    ) -> Path:
        """Write the champion, or the `version` named, to a folder of its own.

        `format` may also be `onnx` for an encoder or `gguf` for a decoder, and `quantize` rounds those to 8 bits.
        """
        from deciderflow.serving.export import export

        export(self, Path(folder).expanduser(), str(version or "champion"), format, quantize=quantize)
        return Path(folder).expanduser()

    @disk_faults()
    def promote(self, version: str | int) -> None:
        """Make a released version the champion, whatever its evidence."""
        from deciderflow.registry.releases import promote

        promote(self, str(version))

    @disk_faults()
    def audit_draw(self, traffic: FilePaths = None, rows: int = 200, out: FilePath = "audit.xlsx") -> Path:
        """Write a random sample of the files `traffic`, or of the review store, to `out`, for a person to label."""
        from deciderflow.monitoring.draw import draw_audit

        draw_audit(self, _paths(traffic), rows, Path(out).expanduser())
        return Path(out).expanduser()

    @disk_faults()
    def audit_check(self, file: FilePath) -> "AuditResult":
        """Read a drawn sheet's labels, certify or withdraw rules, and promote a challenger that has earned it."""
        from deciderflow.monitoring.check import check_audit

        return check_audit(self, Path(file).expanduser())

    @disk_faults()
    def drift(self, traffic: FilePaths = None) -> "Drift":
        """Compare the files `traffic`, or the review store's newest decisions, with the champion's evidence."""
        from deciderflow.monitoring.drift import measure_drift

        return measure_drift(self, _paths(traffic))

    @disk_faults()
    def suggest(self, file: FilePaths = None, *, rows: int, out: FilePath) -> Path:
        """Write the rows most worth labelling: of one or more files, or else of `data.unlabelled` and the store."""
        from deciderflow.feedback.suggestions import suggest_rows

        suggest_rows(self, _paths(file), rows, Path(out).expanduser())
        return Path(out).expanduser()

    @disk_faults()
    def checks(self, rows: int = 100, out: FilePath | None = None) -> list["Check"]:
        """The next decisions for a person to label, in order, with no answers. `out` takes them as a sheet."""
        from deciderflow.monitoring.labelling import next_checks

        return next_checks(self, rows, _path(out))

    @disk_faults()
    def add_labels(self, labels: Iterable[Mapping[str, Any]] | Mapping[str, Any]) -> "Receipt":
        """Keep labels such as `{"id": "t1", "answers": {"team": "billing"}, "author": "Ana", "blind": True}`.

        One that is wrong is among the receipt's `errors`, and loses none of the others.
        """
        from deciderflow.monitoring.labelling import send_labels

        return send_labels(self, labels)

    @disk_faults()
    def add(self, file: FilePath | None = None) -> int:
        """Take the labels of a sheet, or of a file of ids and answers. Returns how many rows are new or changed.

        With no file, write the review store's labels to the training data, and return the number of those rows.
        """
        if file is not None and not self.has_store:
            from deciderflow.feedback.added_labels import add_rows

            return add_rows(self, Path(file).expanduser())
        from deciderflow.monitoring.labelling import add_file, add_stored

        return add_stored(self) if file is None else add_file(self, Path(file).expanduser())

    @disk_faults()
    def label(self, file: FilePaths = None, *, rows: int = 200) -> int:
        """Have the language model in `llm.url` label the most useful rows. Returns how many it has labelled."""
        from deciderflow.feedback.teacher import label_rows

        return label_rows(self, _paths(file), rows)

    @disk_faults()
    def forget(self, where: Mapping[str, str], *, confirm: Callable[[str], bool] | None = None) -> "Forgotten":
        """Remove the records that have these values in these columns. `confirm` is shown them first, and may refuse."""
        from deciderflow.erasure.forget import forget

        return forget(self, where, confirm)

    @disk_faults()
    def invite(self, name: str, url: str | None = None) -> str:
        """A personal link to the review page, which ends that person's earlier one. `url` is the server's address."""
        from deciderflow.feedback.invites import invitation_link

        return invitation_link(self, name, url)

    @disk_faults()
    def revoke(self, name: str) -> None:
        """End that person's link at once. Their labels stay."""
        from deciderflow.feedback.database import Store
        from deciderflow.feedback.invites import revoke

        with closing(Store(self)) as store:
            revoke(store, name)

    @disk_faults()
    def pause(self) -> None:
        """Let nothing that this workspace answers clear, until `resume`."""
        from deciderflow.monitoring.pause import set_paused

        set_paused(self, True)

    @disk_faults()
    def resume(self) -> None:
        """End a pause."""
        from deciderflow.monitoring.pause import set_paused

        set_paused(self, False)

    def serve(
        self,
        model: FilePath | None = None,
        host: str = "127.0.0.1",
        port: int = 8000,
        log: FilePath | None = None,
        *,
        no_auth: bool = False,
        review: bool = False,
    ) -> None:
        """Answer over HTTP until interrupted, with the champion of the moment, or a version or a folder.

        `log` takes each state and its answers. Beyond loopback it needs DECIDERFLOW_API_KEY, or `no_auth`.
        `review` keeps the decisions, draws checks, and follows the live certificate.
        """
        from deciderflow.feedback.destinations import check_log_destination
        from deciderflow.serving.server.launch import serve_model

        if log:
            check_log_destination(self, Path(log).expanduser())
        serve_model(self, os.fspath(model or "champion"), host, port, _path(log), no_auth=no_auth, review=review)

    def up(
        self,
        host: str = "127.0.0.1",
        prefect_port: int = 4200,
        mlflow_port: int = 5000,
        cron: str | None = None,
        *,
        traffic: FilePath = "traffic.jsonl",
        monitor_cron: str = "0 6 * * *",
    ) -> None:
        """Serve Prefect, the deployments and the MLflow UI until interrupted.

        `cron` runs the pipeline on a schedule. The monitor reads the server's log `traffic`, on `monitor_cron`.
        """
        from deciderflow.flows.up import Schedules, serve_workspace

        serve_workspace(self, host, prefect_port, mlflow_port, Schedules(cron, monitor_cron, os.fspath(traffic)))


def _path(name: FilePath | None) -> Path | None:
    return None if name is None else Path(name).expanduser()


def _paths(names: FilePaths) -> list[Path]:
    return [Path(name).expanduser() for name in ([names] if isinstance(names, str | os.PathLike) else names or [])]


def _with_environment(overrides: Overrides | None) -> Overrides:
    return {**overrides_from_environment(), **(overrides or {})}
