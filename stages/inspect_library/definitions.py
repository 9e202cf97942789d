"""A module as its top-level definitions: what each means, and the names that each uses."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from deciderflow.core.files import text_hash

ON_IMPORT = "<module>"  # stands for the statements that define nothing
Name = tuple[str, str]  # a module, and a name in it


@dataclass
class Definition:
    meaning: list[Any] = field(default_factory=list)
    uses: set[Name] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    templates: set[str] = field(default_factory=set)

    @cached_property
    def digest(self) -> str:
        return text_hash(repr(self.meaning))


@cache
def read_definitions(source: bytes, module: str, modules: frozenset[str], *, fields: bool) -> dict[str, Definition]:
    """Without `fields`, a class's declared fields are no part of it."""
    tree = ast.parse(source)
    imported = dict(_imports(tree))
    definitions: dict[str, Definition] = defaultdict(Definition)

    def meaning(node: Any, found: Definition) -> Any:
        """Empty fields are left out, since they differ from one Python release to the next."""
        match node:
            case list():
                return [kept for each in node if not _is_idle(each) and (kept := meaning(each, found)) is not None]
            case ast.Attribute(value=ast.Name(id=name)) if ".".join(imported.get(name, ())) in modules:
                found.uses.add((".".join(imported[name]), node.attr))
                return node.attr
            case ast.Name(id=name):
                found.uses.add(imported.get(name, (module, name)))
                return name
            case ast.Attribute(attr=name):
                found.attributes.add(name)
            case ast.Constant(value=str(text)) if text.endswith(".jinja"):
                found.templates.add(text)
                return "a template"
            case ast.Constant(value=str(text)) if text in modules:  # to be run as a process
                found.uses.add((text, ON_IMPORT))
                return "a module"
            case ast.AnnAssign(annotation=annotation, value=ast.Call(func=ast.Name(id="Field"))) if not fields:
                meaning(annotation, found)
                return None
        if not isinstance(node, ast.AST):
            return node
        parts = ((name, value) for name, value in ast.iter_fields(node) if value not in (None, []))
        hints = ("annotation",) if isinstance(node, ast.arg) else ("returns",)
        return type(node).__name__, [(name, meaning(value, found)) for name, value in parts if name not in hints]

    for statement in (each for each in tree.body if not _is_idle(each)):
        for name in _defined(statement) or [ON_IMPORT]:
            definitions[name].meaning.append(meaning(statement, definitions[name]))
    return dict(definitions)


def _imports(tree: ast.Module) -> Iterator[tuple[str, Name]]:
    """Also those inside functions."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module:
            yield from ((alias.asname or alias.name, (node.module, alias.name)) for alias in node.names)


def _defined(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    names = ast.walk(statement) if isinstance(statement, ast.Assign | ast.AnnAssign) else ()
    return [each.id for each in names if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)]


def _is_idle(node: Any) -> bool:
    """Docstrings, imports and lines for the log shape no result."""
    match node:
        case (
            ast.Expr(value=ast.Constant()) | ast.Import() | ast.ImportFrom() | ast.If(test=ast.Name(id="TYPE_CHECKING"))
        ):
            return True
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name(id="log" | "logger")))):
            return True
    return False
