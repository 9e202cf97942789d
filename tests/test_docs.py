"""The manual's links lead somewhere, and its reference has every command, option and route."""

import re
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.main import get_command

from deciderflow.api import Workspace
from deciderflow.cli.main import app
from deciderflow.serving.server.app import create_app
from deciderflow.serving.server.review_routes import add_review_routes
from support import CHECKOUT

REFERENCE = CHECKOUT / "docs/reference"
PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("data/*.md"), *CHECKOUT.glob("docs/**/*.md")])


def prose(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page: Path) -> set[str]:
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page: Path) -> Iterator[tuple[Path, str]]:
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / file).resolve() if file else page, anchor


def commands(group, prefix: str = "") -> Iterator[tuple[str, set[str]]]:
    """Each one's name and its options."""
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, {option for param in command.params for option in param.opts if option[0] == "-"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_every_relative_link_and_anchor_resolves(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert not broken


def test_the_readme_links_to_every_page():
    assert set(CHECKOUT.glob("docs/**/*.md")) - {file for file, _ in links(CHECKOUT / "README.md")} == set()


def test_each_command_has_a_section_with_its_options_and_no_others():
    sections = dict(re.findall(r"^## ([a-z ]+)\n(.*?)(?=^## |\Z)", prose(REFERENCE / "commands.md"), re.S | re.M))
    documented = {name: set(re.findall(r"`(--[\w-]+)", text)) for name, text in sections.items()}
    assert documented == dict(commands(get_command(app)))


def test_the_manuals_command_lines_use_real_commands_and_options():
    options = dict(commands(get_command(app)))
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    shell = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    calls = re.findall(r"\bdeciderflow ((?:audit )?\w+)([^&#\n]*)", shell, re.MULTILINE)
    assert calls
    for command, arguments in calls:
        assert set(re.findall(r" (--[\w-]+)", arguments)) <= options[command], command + arguments


def test_the_reference_has_the_servers_routes():
    add_review_routes(app := create_app(SimpleNamespace(workspace=None)), None, None)
    routes = {f"{method.upper()} {path}" for path, methods in app.openapi()["paths"].items() for method in methods}
    routes.add("GET /openapi.json")
    assert set(re.findall(r"^\| `([A-Z]+ /\S*)`", prose(REFERENCE / "http.md"), re.MULTILINE)) == routes


def test_the_reference_has_the_workspaces_methods():
    methods = {name for name in vars(Workspace) if not name.startswith("_")}
    assert methods - set(re.findall(r"[`.](\w+)\(", prose(REFERENCE / "python.md"))) == set()
