import json
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest

from deciderflow.api.doctor import Rental
from deciderflow.cli.pipeline import doctor
from deciderflow.core.errors import UserError
from support import CHECKOUT
from support.workspaces import run_stages, sample_workspace

FIVE = ["inspect_library", "fetch_script", "validate_params", "prepare_data", "check_gpu"]


@pytest.fixture
def workspace(tmp_path, tiny_base, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return sample_workspace(tmp_path, tiny_base)


def report(capsys, *assignments, **rental):
    capsys.readouterr()
    with suppress(SystemExit):
        doctor(list(assignments), as_json=True, **rental)
    return json.loads(capsys.readouterr().out)


def test_the_report_leaves_a_runs_files_alone(workspace, capsys):
    def files():
        return {path: path.read_bytes() for path in workspace.root.rglob("*") if path.is_file()}

    run_stages(workspace, last="check_gpu")
    before = files()
    other = {"type": "choice", "instructions": "Which [team]?", "column": "team"}
    doctor(["train.lr=1e-6", f"data.questions.other={json.dumps(other)}"], verbose=True)
    lines = capsys.readouterr().out.splitlines()
    assert [line for line in lines if line in FIVE] == FIVE and lines[-1] == "Verdict: fine with warnings"
    assert ["train.lr", "1e-06", "command", "line"] in [line.split() for line in lines]
    assert files() == before


def test_by_default_it_is_short_and_ends_with_the_next_command(workspace, capsys):
    doctor(["train.lr=1e-6"])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) < 45 and lines[-2] == "Next: deciderflow run --set train.lr=1e-6"
    assert ["train.lr", "1e-06", "command", "line"] in [line.split() for line in lines]
    assert any(line.startswith("Work") for line in lines)


def test_a_machine_to_rent(workspace, capsys):
    found = report(capsys, gpu_memory=24, gpus=2, disk=50)
    assert found["verdict"] == "fine" and list(found["stages"]) == FIVE
    assert (found["plan"]["plan"]["precision"], found["plan"]["free_disk"]) == ("bfloat16", 50 * 2**30)
    assert found["params"]["hardware"]["processes"] == len(found["plan"]["machine"]["devices"]) == 2
    assert found["sources"]["sources"]["train.epochs"] == "params.yaml" and found["data"]["rows"]["train"] > 100
    assert not workspace.out.exists()


@pytest.mark.parametrize(
    ("overrides", "rental", "stage"),
    [
        (["data.state=txet"], {}, "prepare_data"),
        ([], {"gpu_memory": 0.5}, "check_gpu"),
        ([], {"disk": 1e-6}, "check_gpu"),
    ],
)
def test_the_report_ends_at_the_stage_that_fails(workspace, capsys, overrides, rental, stage):
    found = report(capsys, *overrides, **rental)
    assert found["verdict"] == "cannot run" and list(found["stages"])[-1] == stage
    assert [finding["stage"] for finding in found["findings"] if finding["level"] == "error"] == [stage]


@pytest.mark.parametrize("rental", [{"gpus": 2}, {"gpu_memory": 0}, {"disk": float("nan")}])
def test_a_machine_that_makes_no_sense(rental):
    with pytest.raises(UserError, match="--"):
        Rental(**rental)


@pytest.mark.parametrize("command", ["doctor", "run"])
def test_a_bad_parameter_fails_before_anything_slow_is_imported(workspace, command):
    shutil.copy(CHECKOUT / "dvc.yaml", workspace.root)
    program = "from deciderflow.cli.main import main; main()"
    arguments = [sys.executable, "-X", "importtime", "-c", program, command, "--set", "train.lr=-1"]
    done = subprocess.run(arguments, cwd=workspace.root, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 2 and "train.lr: should be greater than 0" in done.stdout + done.stderr
    assert "pydantic" in imported and not {"torch", "prefect", "mlflow", "httpx"} & imported
