import json
import logging
import shutil
import subprocess
import sys

import pytest

from deciderflow.core.errors import UserError
from deciderflow.core.formats.inputs import PrepareDataInput, Recipe, Script, Sources, TrainInput
from deciderflow.core.params import Params, sources
from deciderflow.core.params.defaults import RAW, RELEASED
from deciderflow.core.upstream.script import modes
from deciderflow.core.workspace import Workspace
from deciderflow.stages import validate_params
from support.upstream import SCRIPT
from support.workspaces import change_params, run_stages


def validate(workspace, overrides=None):
    validate_params.run(workspace, overrides)
    return Params.read(workspace.resolved_params), Sources.read(workspace.inputs("sources")).sources


def inputs(workspace, overrides=None):
    validate_params.run(workspace, overrides)
    return {path.stem: path.read_bytes() for path in workspace.out.glob("inputs/*") if path.stem != "sources"}


def changed(before, after):
    return {name for name in before if before[name] != after[name]}


def keep_recipe(workspace, script=SCRIPT):
    kept = Script(path="train.sh", sha256="ab", header="", modes=modes(script))
    Recipe(script=kept).write(workspace.out / "recipe.json")


def test_precedence(workspace, monkeypatch):
    keep_recipe(workspace)
    change_params(workspace, recipe={"mode": "delta"}, train={"epochs": 3, "seed": 4})
    monkeypatch.setenv("DECIDERFLOW_OVERRIDES", '{"train.seed": 5}')
    params, source = validate(workspace)
    keys = ("seed", "epochs", "lr", "resample_every_epoch", "momentum")
    assert [(getattr(params.train, key), source[f"train.{key}"]) for key in keys] == [
        (5, "command line"),
        (3, "params.yaml"),
        (8e-6, "recipe delta"),
        (False, "recipe delta"),  # not in the script: the upstream trainer's own default
        (0.9, "default"),
    ]
    assert (params.model.method, params.model.max_state_tokens, params.train.max_records) == ("full", 16384, None)
    assert TrainInput.read(workspace.inputs("train")).recipe_sha256 == "ab"


def test_a_batch_size_outranks_a_lower_sources_batch_tokens(workspace):
    keep_recipe(workspace)
    train = validate(workspace, {"recipe.mode": "full"})[0].train
    assert (train.batch_size, train.batch_tokens, train.accumulation, train.warmup_steps) == (32, None, 1, 150)
    workspace.params_file.write_text("data: {train: data/tickets.csv}\nmodel: {base: raw}\ntrain: {warmup_steps: 7}")
    train = validate(workspace, {"recipe.mode": "full", "train.warmup_share": 0.2})[0].train
    assert (train.batch_tokens, train.accumulation, train.warmup_steps) == (16384, 2, None)


def test_a_recipes_faults_are_laid_at_its_door(workspace, caplog):
    keep_recipe(workspace, SCRIPT.replace("--accum 2", "--accum 2 --ema 0.9"))
    validate(workspace)
    assert "--ema, which deciderflow has no counterpart for" in caplog.text
    keep_recipe(workspace, SCRIPT.replace("delta", "more").replace("LR=1e-5", "LR=fast"))
    with pytest.raises(UserError, match=r"train.lr \(recipe full\): should be a valid number"):
        validate(workspace, {"recipe.mode": "full"})
    with pytest.raises(UserError, match="It has: full, more"):
        validate(workspace, {"recipe.mode": "delta"})


@pytest.mark.parametrize("method", ["lora", "full"])
@pytest.mark.parametrize(("base", "kind"), [("raw", RAW), ("released", RELEASED)])
def test_defaults_follow_the_base_and_the_method_and_draw_no_advice(workspace, caplog, base, kind, method):
    caplog.set_level(logging.INFO)
    params, _ = validate(workspace, {"model.base": base, "model.method": method})
    assert params.train.lr == {RAW: (3e-4, 5e-5), RELEASED: (1e-4, 8e-6)}[kind][method == "full"]
    assert (params.model.label_rows, params.train.shuffle_options) == (("probe", False), ("keep", True))[kind != RAW]
    assert TrainInput.read(workspace.inputs("train")).conventions.chat == (kind == RELEASED)
    assert not any(hasattr(record, "finding") for record in caplog.records)


@pytest.mark.parametrize(
    ("overrides", "level", "told"),
    [
        ({"model.method": "full", "train.lr": 5e-4}, "warning", "Use 5e-05"),
        ({"train.lr": 1e-6}, "warning", "too low to move LoRA"),
        ({"train.shuffle_options": True}, "warning", "the probe ties each letter"),
        ({"train.max_options": 10}, "warning", "Set it to 255"),
        ({"train.none_prob": 0.1}, "warning", "Set it to 0,"),
        ({"train.schema_first_prob": 1}, "warning", "the layout that is served"),
        ({"model.method": "full", "model.lora_rank": 8}, "warning", "no effect"),
        ({"train.batch_tokens": 4096, "train.batch_size": 8}, "warning", "no effect while `train.batch_tokens`"),
        ({"hardware.machines": 2}, "warning", "cannot reach"),
        ({"model.label_rows": "keep"}, "recommendation", "Use `probe`"),
        ({"train.optimizer": "sgd"}, "recommendation", "start from 0.01"),
    ],
)
def test_advice(workspace, caplog, overrides, level, told):
    caplog.set_level(logging.INFO)
    validate(workspace, overrides)
    (finding,) = (record.finding for record in caplog.records if hasattr(record, "finding"))
    assert finding.level == level and told in finding.message
    assert f"parameters are {'fine with warnings' if level == 'warning' else 'fine'}." in caplog.text


@pytest.mark.parametrize(
    ("overrides", "stale"),
    [
        ({"train.epochs": "1.0"}, set()),
        ({"train.lr": 1.23e-4}, {"check_gpu", "train"}),
        ({"hardware.device": "cuda", "hardware.processes": 4, "hardware.micro_batch_tokens": 64}, {"check_gpu"}),
        ({"checkpoints.keep": 5, "tracking.experiment": "other", "gate.min_accuracy": 0.5}, set()),
        ({"evaluate.target_error": 0.2}, {"evaluate"}),
        ({"data.questions.urgency.criteria": ["high", "medium", "low"]}, {"prepare_data"}),
    ],
)
def test_a_parameter_changes_only_the_inputs_that_read_it(workspace, overrides, stale):
    assert changed(inputs(workspace), inputs(workspace, overrides)) == stale


def test_files_count_by_their_contents(workspace, tmp_path):
    before = inputs(workspace)
    assert inputs(Workspace(shutil.copytree(workspace.root, tmp_path / "moved"))) == before
    (workspace.root / "raw" / "notes.md").write_text("no part of the model")
    (workspace.root / "data" / "tickets.csv").write_text("text\n")
    assert changed(before, inputs(workspace)) == {"prepare_data"}
    (workspace.root / "raw" / "model.safetensors").write_bytes(b"Weights")
    assert changed(before, inputs(workspace)) == {"prepare_data", "check_gpu", "train"}


def test_unchanged_files_are_not_read_again(workspace, monkeypatch):
    before = inputs(workspace)
    monkeypatch.setattr(sources, "file_hash", lambda path: pytest.fail(f"{path} was hashed again"))
    assert inputs(workspace) == before


def test_globs_are_expanded_in_order_and_once(workspace):
    for name in ("b [1].csv", "a.csv", "a.csv.dvc"):
        (workspace.root / "data" / name).write_text(name)
    validate(workspace, {"data.train": ["data/b [1].csv", "data/*"]})
    files = PrepareDataInput.read(workspace.inputs("prepare_data")).files["train"]
    assert [file.path for file in files] == ["data/b [1].csv", "data/a.csv", "data/tickets.csv"]


@pytest.mark.parametrize(
    ("name", "content", "told"),
    [
        ("decider_config.json", "{", "no JSON object"),
        ("decider_config.json", '{"layout": "new"}', "prompt layout"),
        ("model.safetensors", None, "has no model"),
    ],
)
def test_a_broken_base_is_refused(workspace, name, content, told):
    path = workspace.root / "raw" / name
    path.write_text(content) if content else path.unlink()
    with pytest.raises(UserError, match=told):
        validate(workspace)


def test_the_stages_that_always_run_are_light_and_repeat_themselves(workspace):
    run_stages(workspace, last="validate_params")
    before = {path: path.read_bytes() for path in workspace.out.rglob("*.json")}
    program = """
import importlib, json, pathlib, sys
from deciderflow.core.workspace import Workspace
for name in ("inspect_library", "fetch_script", "validate_params"):
    importlib.import_module(f"deciderflow.stages.{name}").run(Workspace(pathlib.Path.cwd()))
print(json.dumps(list(sys.modules)))"""
    imported = json.loads(subprocess.check_output([sys.executable, "-c", program], cwd=workspace.root))
    assert not {"torch", "transformers", "huggingface_hub", "httpx", "decider.train"} & set(imported)
    assert {path: path.read_bytes() for path in before} == before
