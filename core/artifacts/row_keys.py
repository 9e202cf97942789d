"""out/data/row_keys.npz: the hashes by which one run's test rows are found among the rows that another learnt.

A record's own state and group give its other hashes. These need all the data.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

ROW_KEYS_FILE = "row_keys.npz"


class RowKeys(NamedTuple):
    learnt: NDArray[np.uint64]  # of the training and validation rows
    test_families: NDArray[np.intp]  # for each test row, its family of near-duplicates
    keys: NDArray[np.uint64]  # of all the rows of those families, those set aside included
    families: NDArray[np.intp]  # for each key

    @classmethod
    def read(cls, folder: Path) -> "RowKeys":
        """Data that was prepared before near-duplicates were looked for has none."""
        if not (folder / ROW_KEYS_FILE).exists():
            return cls(np.empty(0, np.uint64), np.empty(0, np.intp), np.empty(0, np.uint64), np.empty(0, np.intp))
        with np.load(folder / ROW_KEYS_FILE) as arrays:
            return cls(**arrays)

    def write(self, folder: Path) -> None:
        np.savez(folder / ROW_KEYS_FILE, **self._asdict())

    def test_rows_in(self, seen: NDArray[np.uint64]) -> NDArray[np.intp]:
        return np.flatnonzero(np.isin(self.test_families, self.families[np.isin(self.keys, seen)]))
