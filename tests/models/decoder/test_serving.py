"""Stock decider-ai, in another process, against the probabilities that evaluation reported."""

import json
import os
import socket
import subprocess
import sys
import time

import httpx
import pytest
from safetensors.torch import load_file

from deciderflow.core.formats.training import TrainingRun, Validations
from deciderflow.data.record_files import open_split
from deciderflow.models.decoder.scoring import DecoderScorer
from deciderflow.models.decoder.training import trainee
from deciderflow.models.folder import ModelFolder
from deciderflow.stats.probabilities import log_probabilities
from support import SAMPLE
from support.models import save_tiny_model
from support.workspaces import run_stages, sample_workspace

RELEASED = {
    "layout": "chat",
    "isolated_levels": True,
    "images": True,
    "temperature_by_options": {"a": 3.0, "b": -0.5},
    "temperature_schema_first": 2.5,
    "version": "2b-v12",
}
CASES = {
    "lora": ("llama", None, {}),
    "full": ("gemma3_text", None, {"method": "full"}),
    "lora schema first": ("qwen3_5_text", None, {"layout": "schema_first"}),
    "full schema first": ("llama", None, {"method": "full", "layout": "schema_first"}),
    "released": ("qwen3_5_text", RELEASED, {}),
    "released full padded": ("olmo2", RELEASED, {"method": "full"}),
    "untrained": ("llama", None, {}),
}
STOCK = """
import json, sys
from decider.infer import Decider

answers = {}
for name, (folder, layout, states) in json.load(sys.stdin).items():
    decider, questions = Decider(folder, device="cpu"), json.load(open(folder + "/questions.json"))
    answers[name] = {state: decider.system_one(state, questions, **layout)["answers"] for state in states}
print(json.dumps(answers))
"""


@pytest.fixture(scope="module")
def workspaces(tmp_path_factory):
    root, made = tmp_path_factory.mktemp("serving"), {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainee, "PENALTY", 1e4)  # or the probe alone would be the best checkpoint
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{root / 'mlflow.db'}")
        patch.chdir(root)  # where a store that is not the workspace's own puts its artifacts
        for name, (family, config, model) in CASES.items():
            pools = family == "llama" and not config
            base = save_tiny_model(root / name / "base", family, config, steady=pools)
            if config:
                (base / "vision").mkdir()
                (base / "vision" / "visual.safetensors").write_bytes(b"the tower")
            train = {"epochs": int(name != "untrained"), "batch_size": 8, "lr": 1e-3}
            if pools:  # its probe knows these rows already, and magnifies every change
                train |= {"lr": 2e-7 if model else 1e-5, "best_by": "loss"}
            data = {split: f"data/{split}.csv" for split in ("train", "validation", "test")}
            made[name] = sample_workspace(root / name, base, model=model, train=train, data=data)
            split_sample(made[name].root / "data")
            run_stages(made[name], last="evaluate")
    return made


def split_sample(folder):
    header, *lines = SAMPLE.read_text().splitlines(keepends=True)
    # A tiny model learns its rows by heart and no more, so only near copies show training as a gain.
    copies = [line.replace("e", "E!", 1) for line in lines[:12]]
    for split, rows in (("train", lines[:24]), ("validation", copies), ("test", lines[-6:])):
        (folder / f"{split}.csv").write_text("".join([header, *rows]))


def predictions(workspace):
    return [json.loads(line) for line in (workspace.eval / "predictions.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def stock_answers(workspaces):
    requests = {
        name: (
            str(workspace.model),
            {"layout": "schema_first"} if "schema first" in name else {},
            sorted({prediction["state"] for prediction in predictions(workspace)}),
        )
        for name, workspace in workspaces.items()
    }
    done = subprocess.run([sys.executable, "-c", STOCK], input=json.dumps(requests), stdout=subprocess.PIPE, text=True)
    return json.loads(done.stdout)


def assert_agree(workspace, answers):
    assert {prediction["question"] for prediction in predictions(workspace)} == {"team", "refund", "urgency"}
    for prediction in predictions(workspace):
        answer = answers[prediction["state"]][prediction["question"]]
        served = answer.get("probabilities") or {"false": 1 - answer["noul"], "true": answer["noul"]}
        assert served == pytest.approx(prediction["probabilities"], abs=1e-3)


@pytest.mark.parametrize("name", CASES)
def test_stock_decider_gives_the_evaluated_probabilities(name, workspaces, stock_answers):
    assert (TrainingRun.of(workspaces[name].train).best_step > 0) == (name != "untrained")
    assert_agree(workspaces[name], stock_answers[name])


@pytest.mark.parametrize("name", CASES)
def test_the_saved_folder_is_the_model_that_was_validated(name, workspaces):
    workspace = workspaces[name]
    asked = [
        (record.state, decision) for record in open_split(workspace, "validation") for decision in record.decisions
    ]
    logits = DecoderScorer(ModelFolder(workspace.model), "cpu").logits(
        (state, decision.question) for state, decision in asked
    )
    losses = [-log_probabilities(found)[decision.answer] for found, (_, decision) in zip(logits, asked, strict=True)]
    *_, best = (
        validation
        for validation in Validations.read(workspace.train / "validations.json").validations
        if validation.best
    )
    assert sum(losses) / len(losses) == pytest.approx(best.loss, abs=1e-4)


def test_a_released_checkpoint_keeps_its_conventions_and_loses_its_temperatures(workspaces):
    workspace = workspaces["released"]
    config = json.loads((workspace.model / "decider_config.json").read_text())
    assert (config["layout"], config["isolated_levels"], config["images"]) == ("chat", True, True)
    assert "temperature_by_options" not in config
    assert config["temperature_schema_first"] != RELEASED["temperature_schema_first"]
    assert (workspace.model / "vision" / "visual.safetensors").read_bytes() == b"the tower"
    assert TrainingRun.of(workspace.train).train.shuffle_options
    before, after = (load_file(folder / "model.safetensors") for folder in (workspace.root / "base", workspace.model))
    assert before.keys() == after.keys()
    assert before["model.embed_tokens.weight"].equal(after["model.embed_tokens.weight"])


@pytest.mark.parametrize("name", ["lora", "full schema first"])
def test_a_raw_llama_ships_with_a_wired_pooling_layer(name, workspaces):
    assert load_file(workspaces[name].model / "model.safetensors")["model.layers.2.mlp.down_proj.weight"].norm() > 0.1
    assert "one new layer" in (workspaces[name].model / "README.md").read_text()


def test_no_epochs_ship_the_base_as_it_is(workspaces):
    workspace = workspaces["untrained"]
    before, after = (load_file(folder / "model.safetensors") for folder in (workspace.root / "base", workspace.model))
    assert all(after[name].equal(tensor) for name, tensor in before.items())
    assert after["lm_head.weight"].equal(before["model.embed_tokens.weight"])


def test_the_stock_server_gives_them_too(workspaces):
    workspace = workspaces["lora"]
    questions = json.loads((workspace.model / "questions.json").read_text())
    environment = {**os.environ, "DECIDER_MODEL": str(workspace.model), "DECIDER_DEVICE": "cpu"}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, "-m", "uvicorn", "decider.serve:app", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, env=environment) as server:
        try:
            while socket.socket().connect_ex(("127.0.0.1", port)):
                assert server.poll() is None
                time.sleep(0.2)
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client:
                answers = {
                    state: client.post("/v1/systemone", json={"state": state, "questions": questions}).json()["answers"]
                    for state in {prediction["state"] for prediction in predictions(workspace)}
                }
        finally:
            server.terminate()
    assert_agree(workspace, answers)
