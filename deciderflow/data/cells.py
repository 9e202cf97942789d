"""The former home of these."""

from deciderflow.data.labels import NO_NUMBER, read_cell, split_labels, written_list

__all__ = ["NO_NUMBER", "read_cell", "split_labels", "written_list"]
