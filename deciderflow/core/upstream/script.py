"""The upstream training script: downloaded, and read as data. None of it is run.

Read a training script as data. It knows assignments, tests of equality and `if`; it runs nothing.
"""

import re
import shlex
import time
from collections.abc import Iterator
from concurrent.futures import Future
from itertools import takewhile
from threading import Thread

import httpx

LARGEST = 256 * 2**10
ATTEMPTS = 3
SECONDS = 6.0  # for all the attempts together


class Unreadable(Exception):
    """The script cannot be had. The message says why."""


class Unavailable(Unreadable):
    """It may be had later."""


def download(url: str) -> bytes:
    # In a thread that can be left behind: httpx's timeouts cover neither a name lookup nor a server that drips.
    outcome: Future[bytes] = Future()

    def work() -> None:
        try:
            outcome.set_result(_with_retries(url))
        except Exception as problem:
            outcome.set_exception(problem)

    Thread(target=work, daemon=True).start()
    try:
        return outcome.result(SECONDS)
    except TimeoutError:
        raise Unavailable(f"no whole answer in {SECONDS:g} s") from None
    except (httpx.HTTPError, httpx.InvalidURL) as problem:
        reason = f"HTTP {problem.response.status_code}" if isinstance(problem, httpx.HTTPStatusError) else str(problem)
        raise (Unavailable if _may_pass(problem) else Unreadable)(reason or type(problem).__name__) from None


def _may_pass(problem: Exception) -> bool:
    if isinstance(problem, httpx.HTTPStatusError):
        return problem.response.is_server_error or problem.response.status_code == httpx.codes.TOO_MANY_REQUESTS
    return isinstance(problem, httpx.TransportError)


def _with_retries(url: str) -> bytes:
    with httpx.Client(follow_redirects=True, timeout=SECONDS / 2) as client:
        for attempt in range(1, ATTEMPTS):
            try:
                return _get(client, url)
            except httpx.HTTPError as problem:
                if not _may_pass(problem):
                    raise
                time.sleep(0.1 * attempt)
        return _get(client, url)


def _get(client: httpx.Client, url: str) -> bytes:
    content = b""
    with client.stream("GET", url) as response:
        response.raise_for_status()
        for chunk in response.iter_bytes():
            content += chunk
            if len(content) > LARGEST:
                raise Unreadable(f"it is larger than {LARGEST // 2**10} KiB")
    return content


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
