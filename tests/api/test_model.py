import json
import subprocess
import sys

import pandas as pd
import pytest
from decider.infer import Decider

from deciderflow.api import UserError, Workspace, load

TEXTS = ["7 invoice invoice invoice", "parcel error"]


def test_texts_dictionaries_and_a_data_frame_give_the_same_answers(released):
    model = load(released.root)
    expected = model.predict(TEXTS)
    assert (model.version, expected[0]["team"].answer, expected[0]["team"].clears) == ("v2", "billing", True)
    frame = pd.DataFrame({"id": [1, None], "Text": TEXTS}, index=[5, 3])
    for records in (frame, frame["Text"], frame["Text"].to_numpy(), frame.to_dict("records"), iter(TEXTS)):
        assert model.predict(records) == expected
    assert model.predict(TEXTS[0])[0]["team"].answer == "billing"
    assert model.predict([]) == []


def test_system_one_answers_as_decider_ai_does(released):
    model = load(released.root / "releases/v1")
    stock = Decider(str(released.root / "releases/v1"), device="cpu", use_graphs=False)
    expected = stock.system_one(TEXTS[1], model.questions, layout="schema_first")
    found = model.system_one(TEXTS[1], model.questions)
    assert found["answers"]["team"].pop("clears") == model.predict(TEXTS)[1]["team"].clears
    assert found == expected


def test_a_mistake_raises_the_one_error(released, tmp_path):
    model = load(released.root, 1)
    for call, message in [
        (lambda: model.predict(["fine", " "]), "Record 1: it has no state"),
        (lambda: model.predict(pd.DataFrame({"text": [pd.NA]})), "no state"),
        (lambda: model.system_one("x", {"q": {"type": "choice", "instructions": "?"}}), "questions.q"),
        (lambda: load(tmp_path / "absent"), "no workspace and no model"),
        (lambda: load(released.root, "v9"), "v1, v2"),
        (lambda: load(released.model, "v1"), "is one model"),
        (lambda: load(released.root, device="gpu"), "auto"),
        (lambda: Workspace(tmp_path), "has no params.yaml"),
    ]:
        with pytest.raises(UserError, match=message):
            call()


def test_loading_changes_nothing_in_the_host_and_imports_no_pipeline(released):
    program = """
import ctypes, json, logging, os, signal, sys, torch, transformers
from transformers import LlamaForCausalLM
def host():
    return repr((dict(os.environ), torch.get_rng_state().tolist(), torch.get_num_threads(), logging.root.handlers,
        torch.backends.cuda.cudnn_sdp_enabled(), transformers.utils.logging.is_progress_bar_enabled(),
        signal.getsignal(signal.SIGTERM), torch.is_grad_enabled()))
before, found, look_up = host(), [], ctypes.CDLL.__getitem__
ctypes.CDLL.__getitem__ = lambda library, name: (found.append(name), look_up(library, name))[1]
from deciderflow.api import load
load(".").predict(["parcel"])
print(json.dumps([host() == before, found, list(sys.modules)]))"""
    done = subprocess.run([sys.executable, "-c", program], cwd=released.root, capture_output=True, text=True)
    assert done.stderr == ""
    same, calls, modules = json.loads(done.stdout)
    assert same and "mallopt" not in calls and not {"prefect", "dvc", "mlflow"} & set(modules)
