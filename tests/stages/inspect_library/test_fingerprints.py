import re
import shutil

import pytest

from deciderflow.stages.inspect_library.fingerprints import STAGES, fingerprints, remembered_fingerprints
from support import CHECKOUT

BEFORE = fingerprints("1.10.0")
TRAINING = {"check_gpu", "train"}  # the check runs a step of its own


@pytest.fixture
def package(tmp_path):
    for folder in ("core", "models", "stages"):
        shutil.copytree(CHECKOUT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def stale(package, kind="decoder"):
    after = fingerprints("1.10.0", package)
    return {stage for stage in STAGES if after[f"{kind}/{stage}"] != BEFORE[f"{kind}/{stage}"]}


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("models/loss.py", "(1 - smoothing)", "(2 - smoothing)", TRAINING),
        ("stages/train/worker.py", '"fsdp"', '"ddp"', {"train"}),
        ("models/decoder/network/head.py", "+ self.change", "- self.change", {*TRAINING, "calibrate", "evaluate"}),
        ("models/decoder/scoring.py", "= 512", "= 64", {"calibrate", "evaluate"}),
        ("stages/evaluate/question.html.jinja", "<h3>", "<h4>", {"evaluate"}),
        ("models/card.md.jinja", "## Serving", "## Use", {"calibrate"}),
        ("models/decoder/planning/memory.py", "True: 24", "True: 25", {"check_gpu"}),
        ("core/params/data.py", "str(int(value))", "str(value)", {"prepare_data", *TRAINING, "evaluate"}),
        ("core/params/model.py", "2048, 512", "2048, 256", TRAINING),
        ("core/params/train.py", '"none_prob": 0', '"none_prob": 1', TRAINING),
        ("core/params/evidence.py", "own.confidence or", "own.confidence and", {"evaluate"}),
        ("core/params/train.py", "The peak learning rate.", "The rate.", set()),
        ("models/loss.py", "def row_losses", '"""Words."""\n# More.\nUNUSED = 1\ndef row_losses', set()),
        ("stages/train/loop.py", "Stopping early", "Ending early", set()),
        ("core/tracking/runs.py", "FLUSH_SECONDS = 5", "FLUSH_SECONDS = 6", set()),
    ],
)
def test_an_edit_makes_only_its_own_stages_stale(package, file, old, new, expected):
    edit(package / file, old, new)
    assert stale(package) == expected


def test_one_kinds_code_leaves_the_other_current(package):
    edit(package / "models/encoder/tuning.py", "SHARPNESS = 20", "SHARPNESS = 30")
    assert "train" in stale(package, "encoder") and not stale(package)


def test_moving_files_makes_nothing_stale(package):
    (package / "models/decoder/network").rename(package / "core/layers")
    (package / "models/loss.py").rename(package / "stages/train/objective.py")
    for path in package.rglob("*.py"):
        text = re.sub(r"models\.decoder\.network\b", "core.layers", path.read_text())
        path.write_text(text.replace("models.loss", "stages.train.objective"))
    assert fingerprints("1.10.0", package) == BEFORE


def test_what_is_remembered_follows_the_code_and_the_release_of_the_prompt_format(package):
    def train(version):
        return remembered_fingerprints(version, package / "code.json", package)["decoder/train"]

    first, newer = train("1.10.0"), train("1.11.0")
    assert first != newer == train("1.11.0")
    edit(package / "models/loss.py", "(1 - smoothing)", "(2 - smoothing)")
    assert train("1.11.0") not in (first, newer)
