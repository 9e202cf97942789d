"""Awkward data must get through training, not only through this stage."""

import json

from deciderflow.data.record_files import open_split
from support.data import asking, numbered, write_csv
from support.workspaces import change_params, run_stages, sample_workspace


def test_a_class_with_one_row_and_a_cut_state_train(tmp_path, tiny_base):
    workspace = sample_workspace(tmp_path, tiny_base, model={"max_state_tokens": 16})
    train = write_csv(tmp_path / "a.csv", [*numbered("ab", 8), ("a long one " * 20, "single")])
    validation = write_csv(tmp_path / "b.csv", [("p", "a"), ("q", "b")])
    test = write_csv(tmp_path / "c.csv", [("x", "a"), ("y", "unseen")])
    change_params(workspace, data={"train": train, "validation": validation, "test": test, **asking()})
    run_stages(workspace, last="train")
    assert [record.decisions[0].label for record in open_split(workspace, "train")].count("single") == 1
    assert json.loads((workspace.data / "summary.json").read_text())["cut"]["records"] == 1
    (step,) = json.loads((workspace.train / "steps.json").read_text())["steps"]
    assert 0 < step["loss"] < 10
