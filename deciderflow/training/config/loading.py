"""The checks that need no library, no network and no hardware, so that a mistake costs a second."""

from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from deciderflow.core.errors import UserError
from deciderflow.core.findings import Finding, Refusal, error
from deciderflow.core.formats.inputs import Fact
from deciderflow.core.params import Params
from deciderflow.core.params.given import Overrides, read_given
from deciderflow.core.params.settings import Settings, resolve, without_mistakes
from deciderflow.core.params.sources import missing_files
from deciderflow.core.upstream.library import Source
from deciderflow.core.workspace import Workspace
from deciderflow.training.config.rules import conflicts, past_limits


def parse_assignments(assignments: list[str]) -> dict[str, Any]:
    """`--set KEY=VALUE`. A value reads as it would in params.yaml, but text needs no quotes."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals and text):
            raise UserError(f"--set {assignment}: write KEY=VALUE, such as train.lr=3e-4 or train.patience=null.")
        overrides[key] = _value(text, assignment)
    return overrides


def _value(text: str, assignment: str) -> Any:
    structured = text.startswith(("[", "{", '"', "'"))
    try:
        value = YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError):
        if structured:
            raise UserError(f"--set {assignment}: the value is not YAML. Close its brackets and quotes.") from None
        return text
    return value if structured or (isinstance(value, int | float | None) and "#" not in text) else text


def check_params(workspace: Workspace, overrides: Overrides | None = None) -> Params:
    """The user's values over the plain defaults. Those of the base and the recipe come with the stage."""
    return checked_settings(workspace, overrides, Source.installed().limits()).params


def given_params(workspace: Workspace) -> Params:
    """For a command that needs none of the files that they name."""
    return resolve(read_given(workspace), {}).params


def checked_settings(workspace: Workspace, overrides: Overrides | None, facts: Mapping[str, Fact | None]) -> Settings:
    given = read_given(workspace, overrides)
    causes = [error(message) for message in given.odd_spaces]

    def further_errors(settings: Settings) -> list[Finding]:
        return [*missing_files(workspace, settings), *conflicts(settings), *past_limits(settings, facts)]

    try:
        settings = resolve(given, {})
    except Refusal as refusal:
        rest = without_mistakes(given)
        raise Refusal([*causes, *refusal.findings, *(further_errors(rest) if rest else [])]) from None
    if errors := further_errors(settings):
        raise Refusal(causes + errors)
    return settings
