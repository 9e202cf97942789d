"""Converted exports. Copies are in test_releases.py."""

import json
import logging
import re
import shlex
import signal
import socket
import sys
from importlib import metadata

import gguf
import httpx
import numpy as np
import pytest
from packaging.utils import canonicalize_name

from deciderflow.api import UserError, Workspace, load
from deciderflow.core.formats.evidence import read_predictions
from deciderflow.models.decoder.gguf import write_gguf
from deciderflow.models.folder import ModelFolder
from support.commands import command, eventually, started
from support.models import tiny_model
from support.workspaces import change_params

# Runs serve.py with every installed package hidden that requirements.txt does not name.
BARE = """
import runpy, sys
sys.modules.update(dict.fromkeys(sys.argv.pop(1).split(",")))
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in finder.__module__]
sys.path.insert(0, ".")
runpy.run_path("serve.py", run_name="__main__")
"""


@pytest.fixture(scope="module")
def export(encoder_weeks, tmp_path_factory):
    return Workspace(encoder_weeks.root).export(tmp_path_factory.mktemp("onnx") / "export", format="onnx")


def test_onnx_answers_as_torch_did_and_has_thresholds_of_its_own(export, encoder_weeks):
    evaluated, model = list(read_predictions(encoder_weeks.eval / "predictions.jsonl")), load(export)
    answers = [found["team"] for found in model.predict([row.state for row in evaluated])]
    for then, now in zip(evaluated, answers, strict=True):
        assert now.probabilities == pytest.approx(then.probabilities, abs=1e-4)
    assert (
        ModelFolder(export).thresholds.questions["team"].rules[0].cleared
        == sum(answer.clears for answer in answers)
        > 0
    )
    assert model.runtime == load(encoder_weeks.root).runtime == "onnxruntime, float32"
    assert not {path.suffix for path in export.rglob("*")} & {".pkl", ".pt", ".bin"}
    assert re.search(r"^USER [1-9]", (export / "Dockerfile").read_text(), re.MULTILINE)


def test_it_serves_with_its_requirements_alone_and_finishes_its_request_on_sigterm(export, tmp_path):
    pinned = set(re.findall(r"^(.*)==", (export / "requirements.txt").read_text(), re.MULTILINE))
    assert not pinned & {"torch", "prefect", "dvc", "mlflow", "scipy", "pyarrow", "transformers"}
    installed = metadata.packages_distributions().items()
    hidden = {name for name, owners in installed if pinned.isdisjoint(map(canonicalize_name, owners))}
    hidden -= {"decider", "deciderflow", *sys.stdlib_module_names}
    line, log = shlex.join([sys.executable, "-c", BARE, ",".join(hidden), "--port", "0"]), tmp_path / "log"
    with started(export, line, log) as server:
        eventually(lambda: "curl" in log.read_text() or server.poll() is not None)
        (call,) = re.findall(r"curl .*", log.read_text()) or pytest.fail(log.read_text())
        assert json.loads(command(tmp_path, f"{call} --silent --noproxy '*'"))["version"] == "v2"
        url = re.search(r"http://[^/]*", call)[0]
        with httpx.Client(base_url=url, trust_env=False, follow_redirects=True, timeout=60) as pages:
            assert {pages.get(path).status_code for path in ("/", "/docs", "/static/style.css")} == {200}
            tried = pages.post("/try", data={"cell0": "the zebra parcel"}).text
            assert "<bdi>team</bdi>: <bdi>shipping" in tried and "<mark>parcel</mark>" in tried
        body = b'{"records": ["3 parcel parcel parcel"]}'
        with socket.create_connection(("127.0.0.1", int(re.search(r":(\d+)/", call)[1]))) as client:
            client.sendall(
                b"POST /v1/predict HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
                % len(body)
            )
            assert b"100" in client.recv(100)
            server.send_signal(signal.SIGTERM)
            with pytest.raises(TimeoutError):
                client.settimeout(1) or client.recv(1)
            client.settimeout(60) or client.sendall(body)
            assert b'"answer":"shipping"' in client.makefile("rb").read()
        assert server.wait(60) == 0


def test_int8_is_tested_again_and_does_not_hang_on_its_neighbours(encoded, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    model = load(encoded.export(tmp_path / "small", format="onnx", quantize=True))
    assert ModelFolder(tmp_path / "small").thresholds.precision == "int8"
    assert "Accuracy of team, from v2 to this model" in caplog.text
    texts = ["parcel error", "invoice " * 40]
    together, alone = model.predict(texts)[0]["team"], load(tmp_path / "small").predict(texts[:1])[0]["team"]
    assert together.probabilities == pytest.approx(alone.probabilities, abs=1e-5)
    assert together.probabilities != pytest.approx(load(encoded.root).predict(texts)[0]["team"].probabilities, rel=1e-5)


def test_a_conversion_that_fails_the_gate_leaves_the_last_export(encoded, tmp_path):
    encoded.export(tmp_path / "served", "v1")
    change_params(encoded, gate={"min_coverage": 1})
    with pytest.raises(UserError, match=r"(?s)fails the gate.*gate\.min_coverage") as refusal:
        encoded.export(tmp_path / "served", format="onnx")
    assert (refusal.value.exit_code, load(tmp_path / "served").version) == (1, "v1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "gguf"}, "converts to onnx"),
        ({"format": "zip"}, "the formats are"),
        ({"quantize": True}, "Add `--format onnx`"),
        ({"format": "onnx", "version": "v1"}, "must take v1's test again"),
    ],
)
def test_an_export_that_cannot_be_made_says_why(encoded, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        encoded.export(tmp_path / "export", **options)


def test_gguf_holds_every_weight_and_rounds_only_when_asked(tiny_base, tmp_path):
    weights = tiny_model().state_dict()
    for quantize, least, most in ((False, 0, 0), (True, 1e-4, 4e-3)):
        write_gguf(ModelFolder(tiny_base), tmp_path / "model.gguf", quantize=quantize)
        tensors = {
            tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type)
            for tensor in gguf.GGUFReader(tmp_path / "model.gguf").tensors
        }
        assert len(tensors) == len(weights)
        assert (
            least
            <= np.abs(tensors["blk.1.ffn_up.weight"] - weights["model.layers.1.mlp.up_proj.weight"].numpy()).max()
            <= most
        )


@pytest.mark.parametrize("quantize", [False, True])
def test_the_call_on_a_gguf_exports_card_answers_as_it_was_tested(released, tmp_path, monkeypatch, quantize):
    pytest.importorskip("llama_cpp")
    monkeypatch.chdir(Workspace(released.root).export(tmp_path / "gguf", format="gguf", quantize=quantize))
    (call,) = re.findall(r"```python\n(.*?)```", (tmp_path / "gguf/README.md").read_text(), re.DOTALL)
    exec(call, names := {"state": "7 invoice invoice invoice"})
    answer = load(".").predict([names["state"]])[0]["team"]
    assert names["answers"]["team"]["probabilities"] == pytest.approx(answer.probabilities, abs=1e-3)
    assert (answer.answer, answer.clears) == ("billing", True)
