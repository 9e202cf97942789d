import subprocess
import sys

import pytest

from deciderflow.core.environment import SPINS
from deciderflow.flows.repro import stage_environment


@pytest.mark.skipif(sys.platform != "linux", reason="only there does torch use libgomp")
@pytest.mark.parametrize(("given", "spins"), [({}, SPINS), ({"OMP_WAIT_POLICY": "passive"}, 0)])
def test_a_stage_s_threads_spin_briefly_unless_the_user_chose(given, spins, monkeypatch):
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    for name, value in {**given, "OMP_DISPLAY_ENV": "verbose"}.items():
        monkeypatch.setenv(name, value)
    command = [sys.executable, "-c", "import torch"]
    told = subprocess.run(command, env=stage_environment({}), capture_output=True, text=True, check=True).stderr
    assert f"GOMP_SPINCOUNT = '{spins}'" in told
