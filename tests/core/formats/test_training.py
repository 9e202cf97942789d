import json

import pytest

from deciderflow.core.errors import UserError
from deciderflow.core.formats.base_model import Conventions
from deciderflow.core.formats.training import Lineage


@pytest.fixture
def path(tmp_path):
    made = {"model": {"pooling_depth": 0.5}, "train": {}, "conventions": Conventions()}
    Lineage(mlflow_run="run", base="base", base_revision="1", hashes={}, versions={}, **made).write(tmp_path / "l.json")
    return tmp_path / "l.json"


def test_a_model_of_format_1_has_no_pooling_layer(path):
    assert Lineage.read(path).model.pooling_depth == 0.5
    stored = json.loads(path.read_text())
    del stored["model"]["pooling_depth"]
    path.write_text(json.dumps(stored | {"format": 1}))
    assert Lineage.read(path).model.pooling_depth is None


def test_a_newer_format_is_refused(path):
    stored = json.loads(path.read_text())
    path.write_text(json.dumps(stored | {"format": stored["format"] + 1}))
    with pytest.raises(UserError, match="newer deciderflow"):
        Lineage.read(path)


def test_a_record_opens_whatever_has_become_of_the_parameters(path):
    stored = json.loads(path.read_text())
    stored["model"] |= {"method": "withdrawn", "dropped_key": [1]}
    stored["train"] = {"lr": 7, "schedule": "withdrawn"}
    path.write_text(json.dumps(stored))
    Lineage.read(path).write(path)
    assert json.loads(path.read_text())["model"] == stored["model"]
    assert Lineage.read(path).train.schedule == "withdrawn"
