"""Facts from decider-ai's syntax trees. None of its code is run."""

import ast
from collections.abc import Callable, Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from deciderflow.core.artifacts.upstream import Fact, Option
from deciderflow.core.errors import UserError

TRAINER, MODEL = "decider/train.py", "decider/model.py"
REMEDY = "Run `pip install decider-ai==1.10.0`, the release that deciderflow is tested with."


class Source:
    def __init__(self, site: Path) -> None:
        """`site` is the folder that holds the `decider` package."""
        self.site = site
        self.tree = cache(self._parse)

    @classmethod
    def installed(cls) -> "Source":
        package = find_spec("decider")
        if package is None or package.origin is None:
            raise UserError(f"decider-ai is not installed. {REMEDY}")
        return cls(Path(package.origin).parents[1])

    def _parse(self, file: str) -> ast.Module:
        try:
            return ast.parse((self.site / file).read_bytes())
        except (OSError, SyntaxError):
            return ast.Module([], [])

    def calls(self, file: str, matches: Callable[[str], bool]) -> list[ast.Call]:
        calls = (node for node in ast.walk(self.tree(file)) if isinstance(node, ast.Call))
        found = (call for call in calls if isinstance(call.func, ast.Attribute) and matches(ast.unparse(call.func)))
        return sorted(found, key=lambda call: call.lineno)

    def options(self) -> list[Option]:
        calls = self.calls(TRAINER, lambda name: name.endswith(".add_argument"))
        return [_option(call) for call in calls if call.args]

    def facts(self) -> dict[str, Fact | None]:
        model = next((option for option in self.options() if option.name == "model"), None)
        return {
            "optimizer": self._first_call(TRAINER, lambda name: "optim." in name),
            "default_model": Fact(value=model.default, file=model.file, line=model.line) if model else None,
            "constructor": self._constructor(),
            "gradient_checkpointing": self._first_call(MODEL, lambda name: "gradient_checkpointing_enable" in name),
            "demands_cuda": self._first_call(TRAINER, lambda name: name.endswith(".cuda")),
            **self.limits(),
        }

    def limits(self) -> dict[str, Fact | None]:
        return {
            "max_options": self._constant("decider/systemone.py", "MAX_CHOICE"),
            "max_levels": self._constant("decider/systemone.py", "MAX_LEVELS"),
        }

    def _first_call(self, file: str, matches: Callable[[str], bool]) -> Fact | None:
        calls = self.calls(file, matches)
        return Fact(value=ast.unparse(calls[0]), file=file, line=calls[0].lineno) if calls else None

    def _constructor(self) -> Fact | None:
        for owner in self.tree(MODEL).body:
            if isinstance(owner, ast.ClassDef) and owner.name == "DecisionModel":
                for method in owner.body:
                    if isinstance(method, ast.FunctionDef) and method.name == "__init__":
                        arguments = ast.unparse(method.args).removeprefix("self, ")
                        return Fact(value=f"{owner.name}({arguments})", file=MODEL, line=method.lineno)
        return None

    def _constant(self, file: str, name: str) -> Fact | None:
        found = [value for target, value in _assignments(self.tree(file)) if target == name]
        return Fact(value=_value(found[-1]), file=file, line=found[-1].lineno) if found else None


def _assignments(tree: ast.Module) -> Iterator[tuple[str, ast.expr]]:
    for node in tree.body:
        if isinstance(node, ast.AnnAssign) and node.value:
            yield ast.unparse(node.target), node.value
        elif isinstance(node, ast.Assign):
            target, value = node.targets[0], node.value
            if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
                yield from zip(map(ast.unparse, target.elts), value.elts, strict=False)
            else:
                yield ast.unparse(target), value


def _value(node: ast.expr) -> Any:
    """A plain value, or else the expression as text."""
    try:
        value = ast.literal_eval(node)
    except ValueError:
        return ast.unparse(node)
    return value if isinstance(value, str | int | float | None) else ast.unparse(node)


def _option(call: ast.Call) -> Option:
    given = {keyword.arg: _value(keyword.value) for keyword in call.keywords}
    switch = given.get("action") in ("store_true", "store_false")
    return Option(
        name=str(_value(call.args[-1])).lstrip("-"),
        type="bool" if switch else given.get("type", "str"),
        default=given.get("default", given["action"] == "store_false" if switch else None),
        required=bool(given.get("required")),
        help=given.get("help"),
        file=TRAINER,
        line=call.lineno,
    )
