"""Whether a release of decider-ai still has all that core/prompts.py takes from it."""

import ast
from collections.abc import Iterator
from pathlib import Path

from deciderflow.core.library_source import Source

IMPORTER = Path(__file__).parents[2] / "core" / "prompts.py"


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
