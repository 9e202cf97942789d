"""What a released commit's own code stores, and how today's must read it."""

import json
import shutil
import sys

import pytest

from deciderflow.core.formats import inputs
from deciderflow.core.formats.inputs import Sources
from deciderflow.core.params import Params
from deciderflow.flows.services import Addresses
from support import CHECKOUT, STARTUP
from support.commands import command

TEXTS = ["invoice parcel", "error, password?", "where is it", "7 invoice invoice invoice", "8 parcel parcel parcel"]
INPUTS = {
    "prepare_data": inputs.PrepareDataInput,
    "check_gpu": inputs.CheckGpuInput,
    "train": inputs.TrainInput,
    "calibrate": inputs.CalibrateInput,
    "evaluate": inputs.EvaluateInput,
    "sources": Sources,
}


def store_with(commit, script, folder, base):
    command(CHECKOUT, f"git archive --prefix deciderflow/ --output {folder}/code.tar {commit}")
    shutil.unpack_archive(folder / "code.tar", folder / "code")
    (folder / "code/deciderflow/__init__.py").touch()  # or the installed package would win
    shutil.copy(CHECKOUT / "tests/support" / script, folder)
    (folder / "texts.json").write_text(json.dumps(TEXTS))
    # With that commit's own helpers, which know its layout.
    path = f"{STARTUP}:{folder}/code:{folder}/code/deciderflow/tests"
    command(folder, f"{sys.executable} {script} {folder}/workspace {base} {folder}/code", PYTHONPATH=path)
    return folder


def assert_as_before(found, stored, version):
    expected = [row["answers"]["team"] for row in json.loads((stored / "expected.json").read_text())[version]]
    assert min(then["probability"] for then in expected) < 0.9
    for now, then in zip(found, expected, strict=True):
        assert (now["answer"], now["clears"]) == (then["answer"], then["clears"])
        assert now["probabilities"] == pytest.approx(then["probabilities"], abs=1e-5)  # float32 rounding


def assert_stage_files_read_whole(workspace, forecast):
    """Both releases wrote these as format 1, in different shapes."""
    files = {workspace.inputs(name): kind for name, kind in INPUTS.items()}
    files |= {workspace.resolved_params: Params, workspace.out / "plan.json": forecast}
    for path, kind in (files | {workspace.local / "addresses.json": Addresses}).items():
        assert_within(json.loads(path.read_text()), kind.read(path).model_dump(mode="json"))


def assert_within(then, now):
    if isinstance(then, dict):
        for key, value in then.items():
            assert_within(value, now[key])
    else:
        assert then == now
