"""prepare_data: the user's files as checked records in train, validation and test."""

import logging
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from deciderflow.core.errors import UserError
from deciderflow.core.files import building, file_hash
from deciderflow.core.formats.inputs import DataFile, PrepareDataInput
from deciderflow.core.text import state_key
from deciderflow.core.workspace import Workspace
from deciderflow.data.columns import OptionOrder
from deciderflow.data.dataset import Dataset, model_labelled_records, other_records, unlabelled_records
from deciderflow.data.record_files import write_records
from deciderflow.data.summary import CutCounter, DatasetCounts, overview

log = logging.getLogger(__name__)


def run(workspace: Workspace) -> None:
    root, inputs = workspace.root, PrepareDataInput.read(workspace.inputs("prepare_data"))
    named = (*inputs.files.values(), *inputs.other_questions.values())
    sources = list(chain(*named, inputs.added, inputs.unlabelled, inputs.model_labelled))
    files = {split: _paths(found) for split, found in inputs.files.items()}
    others = {name: _paths(found) for name, found in inputs.other_questions.items()}
    order, fates, answers = OptionOrder(root), Counter[str](), Counter[str]()

    # The scratch file stands beside the outputs, since /tmp is often held in memory.
    with building(workspace.data) as folder, _unchanged(root, sources), tempfile.TemporaryFile(dir=folder) as scratch:
        dataset = Dataset(root, files, inputs.data, order, scratch, _paths(inputs.added))
        counts = DatasetCounts(dataset, CutCounter(lambda: inputs.base.folder(root, weights=False), inputs.conventions))
        dataset.write(folder, counts.add)
        unlabelled = unlabelled_records(root, _paths(inputs.unlabelled), inputs.data, dataset, fates)
        taught = model_labelled_records(root, _paths(inputs.model_labelled), inputs.data, dataset, answers)
        keys = {state_key(record.state) for record in taught}
        pool = chain(taught, (record for record in unlabelled if not keys or state_key(record.state) not in keys))
        write_records(folder / workspace.unlabelled.name, pool, dataset.labels.fixed.questions)
        for name, records in other_records(root, others, dataset):
            write_records(folder / f"{name}.arrow", records)
        summary = counts.summary()
        summary.write(folder / "summary.json")
    if not workspace.dry_run:
        order.save()

    for line in overview(summary):
        log.info("%s", line)
    for title, given, found in (
        ("Unlabelled states", inputs.unlabelled, fates),
        ("Rows that a language model labelled, which only teach", inputs.model_labelled, answers),
    ):
        if given:
            log.info("%s: %s.", title, ", ".join(f"{count:,} {fate}" for fate, count in found.most_common()) or "none")
    for note in summary.notes:
        log.warning("%s", note)


def _paths(files: Sequence[DataFile]) -> list[str]:
    return [file.path for file in files]


@contextmanager
def _unchanged(root: Path, sources: Sequence[DataFile]) -> Iterator[None]:
    """DVC would keep what was read from a changed file under the hash that it had before."""

    def stamp(source: DataFile) -> int:
        path = root / source.path
        if not path.is_file() or source.sha256 != file_hash(path):
            raise UserError(f"{source.path} has changed since this run began. Run again once it is whole.")
        return path.stat().st_ctime_ns

    before = list(map(stamp, sources))
    yield
    for source, then in zip(sources, before, strict=True):
        if stamp(source) != then:
            raise UserError(f"{source.path} changed while it was read. Run again once it is whole.")
