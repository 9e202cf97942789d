import shutil

import pytest

from deciderflow.stages.inspect_library.fingerprints import STAGES, fingerprints, remembered_fingerprints
from support import CHECKOUT

BEFORE = fingerprints("1.10.0")
CODE = "\nADDED = 1\n"


@pytest.fixture
def package(tmp_path):
    for folder in ("core", "stages"):
        shutil.copytree(CHECKOUT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


@pytest.mark.parametrize(
    ("pattern", "added", "stale"),
    [
        ("stages/train/loss.py", CODE, {"train"}),
        ("stages/train/worker.py", CODE, {"train"}),
        ("stages/train/loss.py", '\n\n# A comment.\n"""A docstring."""\n', set()),
        ("core/model/head.py", CODE, {"train", "calibrate", "evaluate"}),
        ("core/prompts.py", CODE, set(STAGES)),
        ("stages/evaluate/**/*.jinja", "<p>", {"evaluate"}),
        ("core/model_card.md.jinja", "More.", {"calibrate"}),
        ("stages/evaluate/stage.py", CODE, {"evaluate"}),
        ("core/planning/memory.py", CODE, {"check_gpu"}),
        ("core/params/data.py", CODE, {"prepare_data"}),
        ("core/params/evidence.py", CODE, set()),
        ("core/tracking/runs.py", CODE, set()),
    ],
)
def test_an_edit_makes_only_its_own_stages_stale(package, pattern, added, stale):
    path = next(package.glob(pattern))
    path.write_text(path.read_text() + added)
    after = fingerprints("1.10.0", package)
    assert {stage for stage in STAGES if after[stage] != BEFORE[stage]} == stale


def test_what_is_remembered_follows_the_code_and_the_release_of_the_prompt_format(package):
    def train(version):
        return remembered_fingerprints(version, package / "code.json", package)["train"]

    first, newer = train("1.10.0"), train("1.11.0")
    assert first != newer == train("1.11.0")
    (package / "stages/train/loss.py").write_text(CODE)
    assert train("1.11.0") not in (first, newer)
