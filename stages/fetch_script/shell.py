"""Read a training script as data. It knows assignments, tests of equality and `if`; it runs nothing."""

import re
import shlex
from collections.abc import Iterator
from itertools import takewhile

Flags = dict[str, str | bool]
TRAINER = "decider.train"
LONGEST_VALUE = 1024
MOST_MODES = 16
COMMENT_OR_QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'[^']*'|\\.)|(?<![^\s;])#.*""")
VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?[-=]([^{}]*))?\}")
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
MODE_NAME = re.compile(r"""MODE="?\$\{1:-(\w+)\}|\$\{?MODE\}?"? +(?:==?|!=) +["']?(\w+)""")


def header(script: str) -> str:
    opening = takewhile(lambda line: line.startswith("#") or not line.strip(), script.splitlines())
    return "\n".join(line.lstrip("#").removeprefix(" ") for line in opening if not line.startswith("#!")).strip()


def modes(script: str) -> dict[str, Flags]:
    """The flags that each mode gives the trainer. Raises ValueError for what is no such script."""
    code = COMMENT_OR_QUOTED.sub(lambda found: found[1] or "", script).replace("\\\n", " ")
    names = dict.fromkeys(default or tested for default, tested in MODE_NAME.findall(code))
    commands = list(_commands(code))
    found = {name: flags for name in list(names)[:MOST_MODES] if (flags := _trainer_flags(commands, name))}
    if not found:
        raise ValueError(f"no mode calls `-m {TRAINER}`")
    return found


def _commands(code: str) -> Iterator[tuple[str, list[str]]]:
    """Each command's words, with the operator before it."""
    lexer = shlex.shlex(code, posix=True, punctuation_chars=";&|<>\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    operator, words = "", list[str]()
    for token in [*lexer, ";"]:
        if token and not token.strip(";&|<>\n"):
            yield operator, words
            operator, words = token.strip(), []
        else:
            words.append(token)


def _trainer_flags(commands: list[tuple[str, list[str]]], mode: str) -> Flags | None:
    variables = {"1": mode}
    branches: list[list[bool]] = []  # for each open `if`, the outcomes of its tests so far
    passed = True
    for operator, raw in commands:
        words = [_expand(word, variables) for word in raw]
        keyword = words.pop(0) if words and words[0] in ("if", "elif", "then", "else", "fi", "export") else None
        if keyword == "if":
            branches.append([_holds(words)])
        elif keyword in ("elif", "else") and branches:
            branches[-1].append(keyword == "else" or _holds(words))
        elif keyword == "fi" and branches:
            branches.pop()
        skipped = (operator == "&&" and not passed) or (operator == "||" and passed)
        if skipped or not all(tests[-1] and not any(tests[:-1]) for tests in branches):
            continue
        if TRAINER in words:
            return _flags(words[words.index(TRAINER) + 1 :])
        for word in takewhile(ASSIGNMENT.fullmatch, raw[1:] if keyword else raw):
            name, _, value = word.partition("=")
            variables[name] = _expand(value, variables)
        passed = _holds(words)
    return None


def _expand(word: str, variables: dict[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        return variables.get(found[1] or found[2]) or _expand(found[3] or "", variables)

    return VARIABLE.sub(value, word[:LONGEST_VALUE])[:LONGEST_VALUE]


def _holds(words: list[str]) -> bool:
    """Whether a command succeeds. All but a comparison is taken to."""
    match words:
        case ["[" | "[[" | "test", left, "=" | "==" | "!=" as sign, right, *_]:
            return (left == right) != (sign == "!=")
    return True


def _flags(words: list[str]) -> Flags:
    flags: Flags = {}
    for word, following in zip(words, [*words[1:], "--"], strict=False):
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            flags[name] = value if equals else following.startswith("--") or following
    return flags
