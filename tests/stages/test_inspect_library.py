import re
import shutil
from pathlib import Path

import pytest

from deciderflow.core.errors import UserError
from deciderflow.core.formats.inputs import Library
from deciderflow.core.upstream.library import USED, Source, models_table, training_section
from deciderflow.core.workspace import Workspace
from deciderflow.data import prompts
from deciderflow.stages import inspect_library

SITE = Source.installed().site


def inspected(root):
    inspect_library.run(Workspace(root))
    return Library.read(root / "out" / "library.json")


@pytest.fixture
def release(tmp_path, monkeypatch):
    """A copy of the installed library, which a test may edit."""
    shutil.copytree(SITE / "decider", tmp_path / "site" / "decider", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(Source, "installed", lambda: Source(tmp_path / "site"))
    return tmp_path / "site" / "decider"


def test_reads_the_installed_release(tmp_path):
    library = inspected(tmp_path)
    options = {option.name: option for option in library.options}
    assert len(options) == (SITE / "decider/train.py").read_text().count("add_argument(") == 20
    assert (options["lr"].type, options["lr"].default) == ("float", 1e-5)
    assert (options["resample_every_epoch"].type, options["resample_every_epoch"].default) == ("bool", False)
    assert options["out"].required and "micro-batch" in options["max_tokens"].help
    assert (library.facts["max_options"].value, library.facts["max_levels"].value) == (255, 10)
    on_its_line = {
        "optimizer": "AdamW",
        "default_model": "Qwen3.5-2B-Base",
        "constructor": "grad_ckpt=True",
        "gradient_checkpointing": "gradient_checkpointing_enable",
        "demands_cuda": ".cuda()",
    }
    for name, text in on_its_line.items():
        fact = library.facts[name]
        assert text in fact.value and text in Path(SITE, fact.file).read_text().splitlines()[fact.line - 1]
    assert library.models[0]["weights"] == "Mapika/decider-2b"
    assert library.training.startswith("## Train") and "\n## " not in library.training


def test_a_release_with_no_trainer_is_reported_as_not_found(release, tmp_path, caplog):
    (release / "train.py").unlink()
    library = inspected(tmp_path)
    assert library.options == [] and library.facts["optimizer"] is None and library.facts["constructor"]
    assert "options, optimizer, default_model, demands_cuda" in caplog.text


@pytest.mark.parametrize(
    ("file", "before", "after", "named"),
    [
        ("systemone.py", "def plan_rows", "def lay_rows", "decider.systemone.plan_rows"),
        ("prompt.py", "max_ctx_tokens", "most_tokens", r"decider.prompt.build\(max_ctx_tokens=\)"),
        ("infer.py", "def neutralize_options", "def reword", "decider.infer.neutralize_options"),
    ],
)
def test_a_release_that_breaks_what_is_relied_on_is_refused(release, tmp_path, file, before, after, named):
    (release / file).write_text((release / file).read_text().replace(before, after))
    with pytest.raises(UserError, match=named):
        inspected(tmp_path)


def test_all_that_is_taken_from_the_library_is_checked():
    code = Path(prompts.__file__).read_text()
    modules = "|".join(re.findall(r"from decider(?:\.data)? import (.*?)(?:  #|$)", code, re.M)).replace(", ", "|")
    used = re.findall(rf"(?<![\w.])({modules})\.(\w+)", code) + re.findall(
        r"from decider\.(?!data )(\w+) import (\w+)", code
    )
    assert set(used) == {(module.removeprefix("data."), name) for module, names in USED.items() for name in names}


def test_the_readme_is_read_by_its_shape():
    readme = "| model | score |\n|-|-|\n| x | 1 |\n\n| Model | Base |\n|-|-|\n| **a** v2 | [b](c) |\n"
    readme += "## Training it\n```sh\n# a comment\n```\n### Data\nmore\n## Other\n"
    assert models_table(readme) == [{"model": "a v2", "base": "b"}]
    assert training_section(readme) == "## Training it\n```sh\n# a comment\n```\n### Data\nmore"
    assert (models_table("nothing"), training_section("nothing")) == ([], None)
