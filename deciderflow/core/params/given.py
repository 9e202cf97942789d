"""The parameters as the user gave them, unchecked: params.yaml with the overrides laid over it."""

import copy
import io
import json
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

from ruamel.yaml import YAML, MappingNode, SequenceNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.util import load_yaml_guess_indent

from deciderflow.core.errors import UserError
from deciderflow.core.files import write_text
from deciderflow.core.workspace import Workspace

Overrides = Mapping[str, Any]
Key = tuple[str, ...]
COMMAND_LINE, FILE = "command line", "params.yaml"
UNSET = object()  # an override that takes a key back to its default
LARGEST_FILE = 2**20
MOST_VALUES = 100_000
# Text pasted from a page or a chat brings spaces that YAML takes for letters.
ODD_SPACE = re.compile(r"[^\S\t\n\r ]|\u200b")
KEY_AND_SPACES = re.compile(r"(?:^|[{,])[\s\u200b-]*\w[\w.-]*[\s\u200b]*:[\s\u200b]*")


@dataclass(frozen=True)
class Given:
    values: dict[str, Any]
    lines: dict[Key, int]
    overridden: list[Key]
    odd_spaces: list[str]  # messages, to be told only beside a mistake: in a quoted text such a space is none

    def source(self, key: Key) -> str | None:
        if any(key[: len(other)] == other[: len(key)] for other in self.overridden):
            return COMMAND_LINE
        return FILE if key in self.lines else None

    def about(self, key: Key, message: str) -> str:
        """The message, opened by the key and the place where the user wrote it or its nearest parent."""
        written = [key[:length] for length in range(len(key), 0, -1) if key[:length] in self.lines]
        if any(key[: len(other)] == other for other in self.overridden) or (
            key not in self.lines and self.source(key) == COMMAND_LINE
        ):
            place = COMMAND_LINE
        else:
            place = f"{FILE}, line {self.lines[written[0]]}" if written else FILE
        return f"{place}: {'.'.join(key)}: {message}"


def overrides_from_environment() -> Overrides:
    try:
        overrides = json.loads(os.environ.get("DECIDERFLOW_OVERRIDES") or "{}")
    except json.JSONDecodeError:
        overrides = None
    if not isinstance(overrides, dict):
        raise UserError('DECIDERFLOW_OVERRIDES must be a JSON object, such as {"train.lr": 3e-4}.')
    return overrides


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


def read_given(workspace: Workspace, overrides: Overrides | None = None) -> Given:
    """`overrides` default to those in the environment."""
    text = _read_text(workspace)
    values, lines = _parse(text)
    overridden = []
    for key, value in _by_key(overrides_from_environment() if overrides is None else overrides):
        node = values
        for part in key[:-1]:
            if not isinstance(node.get(part, {}), dict | None):
                raise UserError(f"{COMMAND_LINE}: {'.'.join(key)}: `{part}` has no keys under it. Set it as a whole.")
            node[part] = dict(node.get(part) or {})  # a copy, since a YAML alias may share it
            node = node[part]
        if value is UNSET:
            node.pop(key[-1], None)
            lines.pop(key, None)
            continue
        node[key[-1]] = copy.deepcopy(value)
        overridden.append(key)
    return Given(values, lines, overridden, list(_odd_spaces(text)))


def _by_key(overrides: Overrides) -> Iterator[tuple[Key, Any]]:
    """A whole section changes only the keys that it names."""
    for name, value in overrides.items():
        if "." not in name and isinstance(value, dict):
            yield from _by_key({f"{name}.{key}": inner for key, inner in value.items()})
        else:
            yield tuple(name.split(".")), value


def _read_text(workspace: Workspace) -> str:
    try:
        if workspace.params_file.stat().st_size > LARGEST_FILE:
            raise UserError(f"{FILE} is larger than 1 MiB. Keep records in the files that `data.train` names.")
        return workspace.params_file.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise UserError(f"{workspace.root} has no {FILE}. Enter a workspace, or run `deciderflow init DIR`.") from None
    except UnicodeDecodeError:
        raise UserError(f"{FILE} is not UTF-8. Save it with that encoding.") from None
    except OSError as problem:
        raise UserError(f"{FILE} cannot be read: {problem}") from None


def _parse(text: str) -> tuple[dict[str, Any], dict[Key, int]]:
    lines: dict[Key, int] = {}

    def refusal(message: str) -> UserError:
        return UserError("\n".join([*_odd_spaces(text), message]))

    try:
        _note_lines(YAML(typ="safe", pure=True).compose(text), (), lines, count())
        values = YAML(typ="safe", pure=True).load(text) or {}
    except MarkedYAMLError as problem:
        opened = f" ({problem.context} from line {problem.context_mark.line + 1})" if problem.context_mark else ""
        raise refusal(
            f"{FILE}, line {problem.problem_mark.line + 1}: {problem.problem}{opened}. "
            "Write each key once, indent with spaces, and quote text that holds a colon or a bracket."
        ) from None
    except (YAMLError, ValueError, TypeError, AssertionError, RecursionError) as problem:
        raise UserError(f"{FILE} cannot be read: {problem}") from None
    if not isinstance(values, dict):
        raise refusal(f"{FILE} must hold sections, such as `data:`. `deciderflow params` lists them.")
    # A section whose keys are all commented out reads as null.
    return {name: {} if section is None else section for name, section in values.items()}, lines


def _odd_spaces(text: str) -> Iterator[str]:
    for number, line in enumerate(text.split("\n"), 1):
        if odd := ODD_SPACE.search("".join(KEY_AND_SPACES.findall(line))):
            name = unicodedata.name(odd[0], "control character").lower()
            yield f"{FILE}, line {number}: U+{ord(odd[0]):04X} ({name}) stands beside a key. Type a plain space."


def _note_lines(node: Any, key: Key, lines: dict[Key, int], visits: Iterator[int]) -> None:
    if next(visits) > MOST_VALUES:
        raise UserError(f"{FILE} holds more than {MOST_VALUES:,} values. Check its aliases.")
    if isinstance(node, MappingNode):
        for name, value in node.value:
            if not isinstance(name.value, str):
                raise UserError(f"{FILE}, line {name.start_mark.line + 1}: a key must be a word. Check its brackets.")
            if name.value == "<<":  # its keys count as this mapping's own
                for merged in value.value if isinstance(value, SequenceNode) else [value]:
                    _note_lines(merged, key, lines, visits)
            else:
                lines[(*key, str(name.value))] = name.start_mark.line + 1
                _note_lines(value, (*key, str(name.value)), lines, visits)
    elif isinstance(node, SequenceNode):
        for index, value in enumerate(node.value):
            lines[(*key, str(index))] = value.start_mark.line + 1
            _note_lines(value, (*key, str(index)), lines, visits)


def is_chosen(workspace: Workspace, key: str) -> bool:
    """Whether the user set this key for the run in hand."""
    path = workspace.inputs("sources")
    return not path.exists() or json.loads(path.read_bytes())["sources"][key] in (COMMAND_LINE, FILE)


def edit_params(workspace: Workspace, values: Overrides) -> None:
    """Write values into params.yaml by `section.key`. The user's comments and order stay."""
    text, yaml, written = workspace.params_file.read_text(encoding="utf-8-sig"), YAML(), io.StringIO()
    _, indent, offset = load_yaml_guess_indent(text)
    yaml.preserve_quotes, yaml.width = True, 10**6
    yaml.indent(sequence=indent, offset=offset)
    params = yaml.load(text)
    for key, value in values.items():
        section, name = key.split(".")
        params[section] = params.get(section) or {}
        params[section][name] = value
    yaml.dump(params, written)
    write_text(workspace.params_file, written.getvalue())
