"""The upstream training script: downloaded once, kept in the workspace, and read as data.

The reader knows assignments, tests of equality and `if`. It runs nothing.
"""

import difflib
import hashlib
import logging
import os
import re
import shlex
import time
from collections.abc import Iterator
from concurrent.futures import Future
from itertools import takewhile
from pathlib import Path
from threading import Thread

from deciderflow.core.errors import TransientError, UserError, first_line
from deciderflow.core.files import text_hash, write_text
from deciderflow.core.formats.inputs import Script
from deciderflow.core.params.sections import RecipeParams

log = logging.getLogger(__name__)

LARGEST = 256 * 2**10
ATTEMPTS = 3
SECONDS = 6.0  # for all the attempts together
REFRESH = "`deciderflow doctor --refresh-recipe`"
Flags = dict[str, str | bool]
TRAINER = "decider.train"
LONGEST_VALUE = 1024
MOST_MODES = 16
COMMENT_OR_QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'[^']*'|\\.)|(?<![^\s;])#.*""")
VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?[-=]([^{}]*))?\}")
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
MODE_NAME = re.compile(r"""MODE="?\$\{1:-(\w+)\}|\$\{?MODE\}?"? +(?:==?|!=) +["']?(\w+)""")


def obtain_script(root: Path, params: RecipeParams, refresh: bool) -> Script | None:
    # One copy for each address, so that trying another never loses the first.
    name = f"recipes/train-{text_hash(params.url)[:8]}.sh"
    kept = root / name
    if refresh or not kept.exists():
        if os.environ.get("DECIDERFLOW_NO_FETCH", "0") in ("", "0"):
            _fetch(params, kept, name)
        elif params.mode or refresh:
            raise UserError("The recipe must be downloaded, but DECIDERFLOW_NO_FETCH is set. Unset it.")
        else:
            log.info("The recipe was not downloaded, since DECIDERFLOW_NO_FETCH is set.")
    if not kept.exists():
        return None
    try:
        script = _read(kept.read_bytes(), name, params)
    except ValueError as problem:
        raise UserError(f"{name} is no training script ({problem}). Restore it from git, or run {REFRESH}.") from None
    rates = ", ".join(f"{mode} (lr {flags.get('lr', 'not found')})" for mode, flags in script.modes.items())
    log.info("Recipe %s, sha256 %s: %s", name, script.sha256[:12], rates)
    return script


def _fetch(params: RecipeParams, kept: Path, name: str) -> None:
    try:
        content = _download(params.url)
        _read(content, params.url, params)
    except (TransientError, ValueError) as problem:
        failure = f"recipe.url: could not read {params.url} ({problem})."
        if params.mode and not kept.exists():
            remedy = f"`recipe.mode` needs it: check the address, save the script as {name}, or set the mode to null."
            may_pass = isinstance(problem, TransientError)
            raise (TransientError if may_pass else UserError)(f"{failure} {remedy}") from None
        log.warning("%s %s", failure, f"{name} stays in use." if kept.exists() else "Training does not need it.")
        return
    text = content.decode()
    if kept.exists():
        before = kept.read_text(encoding="utf-8", errors="replace").splitlines()
        changes = "\n".join(difflib.unified_diff(before, text.splitlines(), name, params.url, lineterm=""))
        log.info("%s", changes or "The recipe has not changed.")
    write_text(kept, text)


def _read(content: bytes, name: str, params: RecipeParams) -> Script:
    text = content.decode("utf-8-sig").replace("\r\n", "\n")
    if text.lstrip().startswith("<"):
        raise ValueError("it is a web page: give the address of the raw file")
    flags = modes(text)
    sha256 = hashlib.sha256(content).hexdigest()
    if params.sha256 and params.sha256.lower() != sha256:
        raise UserError(f"recipe.sha256: {name} has the hash {sha256}. Read it and set that hash, or run {REFRESH}.")
    return Script(path=name, sha256=sha256, header=header(text), modes=flags)


def _download(url: str) -> bytes:
    """Raises TransientError for a failure that may pass, and ValueError for another."""
    # In a thread that can be left behind: httpx's timeouts cover neither a name lookup nor a server that drips.
    outcome: Future[bytes] = Future()

    def work() -> None:
        for attempt in range(1, ATTEMPTS + 1):
            try:
                outcome.set_result(_get(url))
                return
            except Exception as problem:
                if attempt == ATTEMPTS or not isinstance(problem, TransientError):
                    outcome.set_exception(problem)
                    return
                time.sleep(0.1 * attempt)

    Thread(target=work, daemon=True).start()
    try:
        return outcome.result(SECONDS)
    except TimeoutError:
        raise TransientError(f"no whole answer in {SECONDS:g} s") from None


def _get(url: str) -> bytes:
    import httpx  # slow to import, and most runs have the script already

    content = b""
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=SECONDS / 2) as response:
            if not response.is_success:
                may_pass = response.is_server_error or response.status_code == httpx.codes.TOO_MANY_REQUESTS
                raise (TransientError if may_pass else ValueError)(f"HTTP {response.status_code}")
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > LARGEST:
                    raise ValueError(f"it is larger than {LARGEST // 2**10} KiB")
    except (httpx.HTTPError, httpx.InvalidURL) as problem:
        may_pass = isinstance(problem, httpx.TransportError)
        raise (TransientError if may_pass else ValueError)(first_line(problem)) from None
    return content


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
