"""The names that are taken from DVC without its promise."""

from ruamel.yaml import YAML

from deciderflow.core.dvc import create_workspace
from deciderflow.core.dvc_internals import cached_runs
from deciderflow.core.workspace import Workspace
from support.commands import command


def test_the_run_cache_gives_the_files_of_an_earlier_evaluation(tmp_path):
    create_workspace(tmp_path)
    stages = {"evaluate": {"cmd": "touch result && echo stage evaluate", "deps": ["model"], "outs": ["result"]}}
    stages["train"] = {"cmd": "mkdir model && cp seed model/weights", "deps": ["seed"], "outs": ["model"]}
    YAML().dump({"stages": stages}, tmp_path / "dvc.yaml")
    for seed in ("first", "second"):
        (tmp_path / "seed").write_text(seed)
        command(tmp_path, "dvc repro")
    assert [files["model/weights"].read_text() for files in cached_runs(Workspace(tmp_path))] == ["second", "first"]
