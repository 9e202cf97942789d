import json
import subprocess
import sys

import pandas as pd
import pytest
from decider.infer import Decider
from mlflow.exceptions import MlflowException

from deciderflow.api import UserError, Workspace, load
from deciderflow.core.formats.thresholds import Rule
from deciderflow.serving.pyfunc import ReleasedModel
from support.states import EMPTY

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


def test_an_empty_state_is_refused_by_every_call(encoder_weeks):
    model, pyfunc = load(encoder_weeks.root), ReleasedModel(str(encoder_weeks.root / "releases/v2"))
    for state in [*EMPTY, {"text": float("nan")}]:
        with pytest.raises(UserError, match="no state"):
            model.system_one(state, model.questions)
        with pytest.raises(UserError, match="Record 1: it has no state"):
            model.predict(["fine", {"state": state}])
        with pytest.raises(MlflowException, match="no state"):
            pyfunc.predict(pd.DataFrame({"text": [state]}))
    assert len(model.predict([0, False, "?", {"text": [None, 0]}, "\u200bx"])) == 5


def test_an_empty_state_that_reaches_a_model_with_no_guard_does_not_clear(two_weeks, monkeypatch):
    model = load(two_weeks.root)
    monkeypatch.setattr(Rule, "clears", lambda *_: True)
    answers = model.answer_batch((state, model.folder.questions) for state in ["x", *EMPTY])
    assert [found["team"].clears for found in answers] == [True] + [False] * len(EMPTY)


def test_several_columns_are_read_in_their_trained_order_wherever_they_come(encoder_weeks):
    model, cells = load(encoder_weeks.root), {"id": 7, "Body": "parcel", "subject": None}
    model.state_columns = ["subject", "body"]
    for record in (cells, {"state": cells}):
        assert list(model.read_record(record)[0].items()) == [("subject", None), ("body", "parcel")]
    with pytest.raises(UserError, match="no state"):
        model.system_one(cells | {"Body": " "}, model.questions)
    with pytest.raises(UserError, match="lacks 'body'"):
        model.system_one({"subject": "parcel", "bdy": "error"}, model.questions)


def test_half_an_emoji_is_read_as_in_a_file(encoder_weeks):
    model = load(encoder_weeks.root)
    assert model.predict(["parcel \ud83d"]) == model.predict(["parcel \ufffd"])
    assert list(model.system_one({"\ud83d": "\udc00"}, {"\ud83d": model.questions["team"]})["answers"]) == ["\ufffd"]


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
