import subprocess
import sys

import psutil
import pytest

from deciderflow.core.errors import UserError
from deciderflow.core.files import write_text
from deciderflow.core.lease import holding_lease, lease_file
from deciderflow.core.processes import identity
from deciderflow.core.workspace import Workspace
from support.commands import all_end, command, eventually, started, toy_process, toy_workspace


@pytest.fixture
def other_process():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        yield psutil.Process(process.pid)
        process.kill()


def test_a_lease_holds_only_while_its_owner_lives(tmp_path, other_process):
    workspace = Workspace(tmp_path)
    write_text(lease_file(workspace), identity(other_process))
    with pytest.raises(UserError, match=f"process {other_process.pid}"), holding_lease(workspace):
        pass
    other_process.kill()
    all_end([other_process])  # a zombie counts as dead
    with holding_lease(workspace):
        assert lease_file(workspace).read_text() == identity(psutil.Process())


@pytest.mark.parametrize("recorded", ["{pid} 0.0", "", "nonsense"])
def test_a_reused_process_id_or_a_damaged_lease_holds_nothing(tmp_path, other_process, recorded):
    workspace = Workspace(tmp_path)
    write_text(lease_file(workspace), recorded.format(pid=other_process.pid))
    with holding_lease(workspace):
        assert lease_file(workspace).read_text() == identity(psutil.Process())


def test_only_the_outermost_holder_gives_the_lease_back(tmp_path):
    workspace = Workspace(tmp_path)
    with holding_lease(workspace):
        with holding_lease(workspace):
            pass
        assert lease_file(workspace).exists()
    assert not lease_file(workspace).exists()


def test_dvc_repro_refuses_other_runs_and_killing_it_stops_its_stage(tmp_path):
    workspace = toy_workspace(tmp_path, "endless", "mistaken")
    with started(tmp_path, "dvc repro endless", tmp_path / "log") as dvc:
        stage = toy_process(workspace)
        refusal = f"Another run (process {dvc.pid})"
        assert refusal in command(tmp_path, "dvc repro mistaken", status=255)
        assert refusal in command(tmp_path, "deciderflow run", status=2)
        assert not (tmp_path / "mistaken.attempts").exists()
        dvc.kill()
        dvc.wait()
    with holding_lease(workspace):  # waits for the stage
        assert (tmp_path / "saved").exists()
    all_end([stage])
    (tmp_path / "pid").unlink()
    with started(tmp_path, "dvc repro endless", tmp_path / "log"):  # no lock is left
        assert eventually((tmp_path / "pid").exists)
