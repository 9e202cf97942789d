import shutil
from importlib import metadata

import grimp
import pytest

from deciderflow.core.fingerprints import PACKAGE, STAGES, fingerprints

TRAINING, EVALUATION = {"check_gpu", "train"}, {"calibrate", "evaluate"}


def changed(before, after):
    return {stage for stage in before if before[stage] != after[stage]}


@pytest.mark.parametrize(
    ("file", "stale"),
    [
        ("data/splits.py", set(STAGES)),
        ("models/network.py", TRAINING | EVALUATION),
        ("training/loop.py", TRAINING),
        ("evaluation/report.html.jinja", EVALUATION),
        ("stages/calibrate.py", {"calibrate"}),
        ("serving/model.py", set()),
    ],
)
def test_a_changed_file_makes_the_stages_of_its_folder_stale(file, stale, tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "package", ignore=shutil.ignore_patterns("__pycache__"))
    assert (package / file).is_file()
    with (package / file).open("a") as stream:
        stream.write("import math\n")
    assert changed(fingerprints(), fingerprints(package)) == stale


@pytest.mark.parametrize(
    ("library", "version", "stale"),
    [
        ("torch", "9.0", TRAINING | EVALUATION),
        ("tokenizers", "9.0", set(STAGES)),
        ("torch", metadata.version("torch").partition("+")[0] + "+cu999", set()),
        ("typer", "9.0", set()),
    ],
)
def test_a_new_release_of_a_library_makes_the_stages_that_it_shapes_stale(library, version, stale, monkeypatch):
    before, installed = fingerprints(), metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: version if name == library else installed(name))
    assert changed(before, fingerprints()) == stale


def test_each_stage_declares_every_folder_that_it_imports():
    graph = grimp.build_graph("deciderflow", cache_dir=None)
    for stage, code in STAGES.items():
        modules = graph.find_upstream_modules(f"deciderflow.stages.{stage}")
        assert {module.split(".")[1] for module in modules} <= set(code.folders), stage
