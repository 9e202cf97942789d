"""The rows that a model learnt from, as hashes, so that it is never tested on them."""

import hashlib
import json
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from deciderflow.core.records import FixedQuestions, Record, RecordFile

SEEN_FILE = "seen_rows.npy"
Hashes = NDArray[np.uint64]


def row_hashes(record: Record) -> tuple[int, int]:
    """Of its group and of its state, since `data.group` may change from one version to the next."""
    state = " ".join(json.dumps(record.state, ensure_ascii=False, sort_keys=True).casefold().split())
    return _hash(f"group {record.group or state}"), _hash(f"state {state}")


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])


def stored_rows(model: Path) -> Hashes:
    """None for a folder that was never released."""
    return np.load(model / SEEN_FILE) if (model / SEEN_FILE).exists() else np.empty(0, np.uint64)


def seen_rows(data: Path, base: Path | None) -> Hashes:
    """Of a model trained on the splits in `data`. Validation rows count, since they chose its checkpoint."""
    fixed = FixedQuestions.read(data / "questions.json").questions
    records = chain(*(RecordFile(data / f"{split}.arrow", fixed) for split in ("train", "validation")))
    own = np.fromiter(chain.from_iterable(map(row_hashes, records)), np.uint64)
    return np.union1d(own, stored_rows(base)) if base else np.unique(own)
