"""The tutorial's commands, with a real encoder. They run in this process, which spares each its imports."""

import re
import shlex
import shutil
from pathlib import Path

from typer.testing import CliRunner

from deciderflow.api import Workspace, load
from deciderflow.cli.main import app
from support import CHECKOUT
from support.sheets import sheet_rows
from support.workspaces import run_stages


def test_the_tutorial_ends_with_a_retrained_champion_and_never_stops_clearing(tmp_path, monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    monkeypatch.setattr("deciderflow.models.machine.bfloat16_wins", lambda: False)  # the same result on any CPU
    text = (CHECKOUT / "docs/tutorial.md").read_text().replace("~/", f"{tmp_path}/")
    clearing = {}  # by each champion in turn
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        for words in map(shlex.split, block.splitlines()) if language == "sh" else [None]:
            match words:
                case None:
                    exec(block, {})
                case ["cp", source, target]:
                    shutil.copy(source, target)
                case ["cd", folder]:
                    monkeypatch.chdir(folder)
                case ["deciderflow", "run"]:  # test_readme.py runs this through Prefect and DVC
                    run_stages(Workspace())
                case ["deciderflow", command, *rest] if command != "serve":
                    assert CliRunner().invoke(app, [command, *rest], catch_exceptions=False).exit_code == 0
                case _:
                    assert words[:2] in (["deciderflow", "serve"], ["curl", "http://127.0.0.1:8000/v1/predict"])
            if Path("releases").exists() and Path.cwd() != CHECKOUT and Workspace().status().champion not in clearing:
                answers = (model := load(".")).predict(sheet_rows(Path("traffic.csv")))
                clearing[model.version] = sum(found["team"].clears for found in answers)
    cleared = [row for row in sheet_rows(Path("answers.csv")) if row["team_clears"] == "true"]
    assert len(cleared) > 120 and sum(row["team"] != row["team_answer"] for row in cleared) <= 0.05 * len(cleared)
    assert (list(clearing), Workspace().status().challenger) == (["v1", "v2", "v4"], None)
    assert clearing["v2"] == len(cleared) <= clearing["v4"] + 10
    assert load(".").folder.run == load(".", "v3").folder.run != load(".", "v2").folder.run
