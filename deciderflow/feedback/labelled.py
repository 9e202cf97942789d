"""The labelled data as it stands now, which a run may not have read yet."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from deciderflow.core.params.data import DataParams
from deciderflow.core.params.sources import data_files
from deciderflow.core.workspace import SPLITS, Workspace
from deciderflow.data.columns import OptionOrder
from deciderflow.data.dataset import Dataset


@contextmanager
def current_dataset(workspace: Workspace, data: DataParams, added: Sequence[str]) -> Iterator[Dataset]:
    """With these files for `data.added`."""
    root, own = workspace.root, data_files(workspace.root, data.added)
    files = {split: [name for name in data_files(root, getattr(data, split)) if name not in own] for split in SPLITS}
    workspace.local.mkdir(exist_ok=True)
    with tempfile.TemporaryFile(dir=workspace.local) as scratch:
        yield Dataset(root, files, data, OptionOrder(root), scratch, added)
