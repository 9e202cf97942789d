import pytest

from deciderflow.core.formats.inputs import Sources
from deciderflow.core.params import Params
from deciderflow.stages import validate_params
from support.data import write_csv


def resolved(workspace, rows, overrides=None):
    write_csv(workspace.root / "data/rows.csv", [(f"two\nlines {n}", n % 2) for n in range(rows)])
    workspace.params_file.write_text("data: {train: data/rows.csv, state: text}\nmodel: {base: raw}")
    validate_params.run(workspace, overrides)
    params = Params.read(workspace.resolved_params)
    return params.train.lr, params.train.epochs, params.train.batch_size, params.data.validation_share


@pytest.mark.parametrize(
    ("rows", "overrides", "expected"),
    [
        (999, {}, (3e-4, 2, 8, 0.1)),
        (1000, {}, (5e-4, 2, 16, 0.1)),
        (1000, {"model.layout": "schema_first"}, (5e-4, 2, 48, 0.1)),
        (8000, {}, (1.2e-3, 3, 32, 0.05)),
        (8000, {"model.method": "full"}, (5e-5, 3, 32, 0.05)),
        (8000, {"model.base": "released", "train.epochs": 1}, (1e-4, 1, 32, 0.05)),
        (8000, {"train.max_records": 100}, (3e-4, 2, 8, 0.1)),
    ],
)
def test_defaults_follow_the_model_and_the_data(workspace, rows, overrides, expected):
    assert resolved(workspace, rows, overrides) == expected


def test_a_default_names_its_source_and_follows_new_data(workspace):
    assert resolved(workspace, 10) != resolved(workspace, 5000)
    source = Sources.read(workspace.inputs("sources")).sources["train.lr"]
    assert source == "default for raw base, lora, 5,000 rows or more"
