"""Facts from decider-ai's source and README. None of its code is run."""

import ast
import re
from collections.abc import Callable, Iterator
from functools import cache
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Any

from deciderflow.core.errors import UserError
from deciderflow.core.formats.inputs import Fact, Option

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


def models_table(readme: str) -> list[dict[str, str]]:
    """The longest table whose first column is headed `model` and that has a column for the base or the weights."""
    tables = []
    for in_table, lines in groupby(readme.splitlines(), key=lambda line: line.startswith("|")):
        if in_table:
            heads, *rows = map(_cells, lines)
            heads = [head.lower() for head in heads]
            if heads[0] == "model" and {"base", "weights"} & set(heads):
                tables.append([dict(zip(heads, row, strict=False)) for row in rows[1:]])
    return max(tables, key=len, default=[])


def training_section(readme: str) -> str | None:
    section: list[str] = []
    depth, in_code = 0, False
    for line in readme.splitlines():
        in_code ^= line.startswith("```")
        heading = None if in_code else re.match(r"(#+) (.*)", line)
        if heading and section and len(heading[1]) <= depth:
            break
        if heading and not section and re.match(r"train", heading[2], re.IGNORECASE):
            depth = len(heading[1])
        if depth:
            section.append(line)
    return "\n".join(section).strip() or None


def _cells(line: str) -> list[str]:
    plain = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", line).replace("**", "")
    return [cell.strip() for cell in plain.strip().strip("|").split("|")]


IMPORTER = Path(__file__).parents[2] / "data" / "prompts.py"


def missing_names(source: Source) -> list[str]:
    missing = set()
    for module, name, keywords in _uses(ast.parse(IMPORTER.read_bytes()), source):
        definitions = _definitions(source.tree(_file(module)))
        if name not in definitions:
            missing.add(f"{module}.{name}")
        elif isinstance(function := definitions[name], ast.FunctionDef) and not function.args.kwarg:
            taken = {argument.arg for argument in function.args.args + function.args.kwonlyargs}
            missing.update(f"{module}.{name}({keyword}=)" for keyword in keywords - taken)
    return sorted(missing)


def _file(module: str) -> str:
    return module.replace(".", "/") + ".py"


def _uses(importer: ast.Module, source: Source) -> Iterator[tuple[str, str, set[str]]]:
    """The module, the name, and the keyword arguments that it is called with."""
    modules = {}
    for node in ast.walk(importer):
        if isinstance(node, ast.ImportFrom) and node.module and node.module.partition(".")[0] == "decider":
            for alias in node.names:
                if (source.site / _file(node.module)).is_file():
                    yield node.module, alias.name, set()
                else:
                    modules[alias.asname or alias.name] = f"{node.module}.{alias.name}"
    for node in ast.walk(importer):
        used, keywords = (node.func, node.keywords) if isinstance(node, ast.Call) else (node, [])
        if isinstance(used, ast.Attribute) and isinstance(used.value, ast.Name) and used.value.id in modules:
            yield modules[used.value.id], used.attr, {keyword.arg for keyword in keywords if keyword.arg}


def _definitions(tree: ast.Module) -> dict[str, ast.AST]:
    found: dict[str, ast.AST] = {}
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            found[statement.name] = statement
            continue
        for node in ast.walk(statement):
            if isinstance(node, ast.alias):
                found[node.asname or node.name] = node
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                found[node.id] = node
    return found
