import csv
import json
import os
import signal
import subprocess
import time
from contextlib import suppress

import httpx
import mlflow
import pandas as pd
import pytest
from decider.infer import Decider

from deciderflow.core.tracking.store import connect, tracking_uri
from deciderflow.flows.repro import stage_environment
from deciderflow.flows.services import free_port
from deciderflow.registry.releases import promote
from deciderflow.serving.export import export
from deciderflow.serving.model import load
from deciderflow.serving.prediction import predict
from support.weeks import write_csv

# Unlike the training rows, so that the probabilities are far from 0 and 1, and a wrong prompt would show.
TEXTS = ["invoice parcel", "error, password?", "where is it", "7 invoice invoice invoice", "parcel error invoice"]


@pytest.fixture
def server(released):
    connect(released)
    port = free_port()
    command = f"mlflow models serve -m models:/deciderflow@champion --env-manager local --host 127.0.0.1 -p {port}"
    environment = stage_environment({}) | {"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"}
    process = subprocess.Popen(command.split(), cwd=released.root, env=environment, start_new_session=True)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client:
            deadline = time.monotonic() + 300
            while process.poll() is None and time.monotonic() < deadline:
                with suppress(httpx.TransportError):
                    if client.get("/ping").is_success:
                        break
                time.sleep(0.5)
            yield client
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def assert_reads_as_training_does(released, server):
    texts = ["007", "NA"]
    expected = [pytest.approx(answers["team"].probability) for answers in load(released.root).predict(texts)]
    as_csv = server.post("/invocations", content="text\n007\nNA\n", headers={"Content-Type": "text/csv"})
    mixed = server.post("/invocations", json={"dataframe_records": [{"state": texts[0]}, {"text": texts[1]}]})
    for response in (as_csv, mixed):
        assert [row["answers"]["team"]["probability"] for row in response.json()["predictions"]] == expected
    deep = '{"dataframe_records": [{"state": ' + "[" * 500 + "]" * 500 + "}]}"
    assert server.post("/invocations", content=deep, headers={"Content-Type": "application/json"}).status_code == 400


def test_predict_the_server_and_stock_decider_agree(released, server, tmp_path):
    assert_reads_as_training_does(released, server)
    export(released, tmp_path / "served")
    questions = json.loads((tmp_path / "served/questions.json").read_text())
    decider = Decider(str(tmp_path / "served"), device="cpu", use_graphs=False)
    stock = [decider.system_one(text, questions, layout="schema_first") for text in TEXTS]
    assert stock[0]["model"] == "decider-v2"
    stock = [response["answers"]["team"] for response in stock]
    assert min(answer["x_p_max"] for answer in stock) < 0.9

    predict(released, write_csv(tmp_path / "in.csv", [{"text": text} for text in TEXTS]), out=tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    (rule,) = json.loads((tmp_path / "served/thresholds.json").read_text())["questions"]["team"]["rules"]
    bodies = [
        {"inputs": TEXTS},
        {"inputs": [{"state": text, "questions": questions} for text in TEXTS]},
        {"instances": [{"state": text} for text in TEXTS]},
        {"dataframe_records": [{"text": text} for text in TEXTS]},
    ]
    for body in bodies:
        served = [row["answers"]["team"] for row in server.post("/invocations", json=body).json()["predictions"]]
        for expected, row, answer in zip(stock, rows, served, strict=True):
            assert answer["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-3)
            assert float(row["team_probability"]) == pytest.approx(expected["x_p_max"], abs=1e-3)
            assert row["team_answer"] == answer["answer"] == expected["choice"]
            assert json.loads(row["team_clears"]) == answer["clears"] == (expected["x_p_max"] >= rule["threshold"])

    refused = server.post("/invocations", json={"dataframe_records": [{"body": "invoice"}]})
    assert refused.status_code == 400
    assert "Send `state`" in refused.text


def test_the_alias_follows_a_rollback_and_options_keep_their_letters(released, monkeypatch):
    promote(released, "1")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(released))
    model = mlflow.pyfunc.load_model("models:/deciderflow@champion")
    (plain,) = model.predict(pd.DataFrame({"text": [TEXTS[3]]}))
    assert (plain["version"], plain["answers"]["team"]["clears"]) == ("v1", True)

    asked = {"type": "choice", "instructions": "Which team?", "criteria": ["technical", "shipping", "billing"]}
    assert model.predict({"state": TEXTS[3], "questions": {"team": asked}}) == [plain]
    (reworded,) = model.predict({"state": TEXTS[3], "questions": {"team": asked | {"instructions": "Who?"}}})
    assert not reworded["answers"]["team"]["clears"]
