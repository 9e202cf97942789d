"""Facts from decider-ai's source and README. None of its code is run."""

import ast
import re
from collections.abc import Callable, Iterator
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Any

from deciderflow.core.errors import UserError
from deciderflow.core.fingerprints import fingerprints
from deciderflow.core.formats.inputs import Fact, Library, Option

TRAINER, MODEL = "decider/train.py", "decider/model.py"
REMEDY = "Run `pip install decider-ai==1.10.0`, the release that deciderflow is tested with."
# What data/prompts.py takes from each module, and the keywords that it calls those with.
USED = {
    "prompt": ["build", "chat_template", "is_abstain_option", "letter_ids", "resolve_layout"],
    "systemone": [
        "MAX_CHOICE", "MAX_LEVELS", "format_answer", "plan_rows", "render_question", "render_state", "unique_tokens"
    ],
    "temperature": ["for_items", "from_config"],
    "infer": ["neutralize_options"],
    "mps_ops": ["patch_mps"],
    "engine_gguf": ["GGUFEngine"],
    "data.augment": ["ABSTAIN_WORDINGS", "NONE_GOLD_RATE"],
    "data.core": ["Example", "Q"],
}  # fmt: skip
KEYWORDS = {"prompt.build": {"chat", "layout", "max_ctx_tokens", "max_options"}}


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

    def _calls(self, file: str, matches: Callable[[str], bool]) -> list[ast.Call]:
        calls = (node for node in ast.walk(self.tree(file)) if isinstance(node, ast.Call))
        found = (call for call in calls if isinstance(call.func, ast.Attribute) and matches(ast.unparse(call.func)))
        return sorted(found, key=lambda call: call.lineno)

    def options(self) -> list[Option]:
        calls = self._calls(TRAINER, lambda name: name.endswith(".add_argument"))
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

    def missing_names(self) -> Iterator[str]:
        for module, names in USED.items():
            definitions = _definitions(self.tree(f"decider/{module.replace('.', '/')}.py"))
            for name in names:
                if name not in definitions:
                    yield f"decider.{module}.{name}"
                elif isinstance(function := definitions[name], ast.FunctionDef) and not function.args.kwarg:
                    taken = {argument.arg for argument in function.args.args + function.args.kwonlyargs}
                    lacked = KEYWORDS.get(f"{module}.{name}", set()) - taken
                    yield from (f"decider.{module}.{name}({keyword}=)" for keyword in sorted(lacked))

    def describe(self) -> Library:
        distribution = metadata.distribution("decider-ai")
        readme = distribution.read_text("METADATA") or ""
        return Library(
            version=distribution.version,
            torch=metadata.version("torch"),
            options=self.options(),
            facts=self.facts(),
            models=models_table(readme),
            training=training_section(readme),
            code=fingerprints(),
        )

    def _first_call(self, file: str, matches: Callable[[str], bool]) -> Fact | None:
        calls = self._calls(file, matches)
        return Fact(value=ast.unparse(calls[0]), file=file, line=calls[0].lineno) if calls else None

    def _constructor(self) -> Fact | None:
        owner = _definitions(self.tree(MODEL)).get("DecisionModel")
        method = _definitions(owner).get("__init__") if isinstance(owner, ast.ClassDef) else None
        if not isinstance(method, ast.FunctionDef):
            return None
        arguments = ast.unparse(method.args).removeprefix("self, ")
        return Fact(value=f"DecisionModel({arguments})", file=MODEL, line=method.lineno)

    def _constant(self, file: str, name: str) -> Fact | None:
        found = _definitions(self.tree(file)).get(name)
        return Fact(value=_value(found), file=file, line=found.lineno) if isinstance(found, ast.expr) else None


def _definitions(scope: ast.Module | ast.ClassDef | ast.If | ast.Try) -> dict[str, ast.AST]:
    """What each name stands for: a function, a class, an import, or the value assigned."""
    found: dict[str, ast.AST] = {}
    for statement in scope.body:
        match statement:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                found[name] = statement
            case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
                found |= {alias.asname or alias.name: alias for alias in aliases}
            case ast.Assign(targets=[ast.Tuple(elts=names)], value=ast.Tuple(elts=values)):
                found |= dict(zip(map(ast.unparse, names), values, strict=False))
            case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target):
                found[ast.unparse(target)] = statement.value or statement
            case ast.If() | ast.Try():
                found |= _definitions(statement)
    return found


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
