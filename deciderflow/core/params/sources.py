"""The files that the parameters name, and their hashes."""

import glob
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from deciderflow.core.files import file_hash, text_hash, write_text
from deciderflow.core.findings import Finding, error
from deciderflow.core.params.settings import Settings
from deciderflow.core.workspace import OTHER_QUESTIONS, SPLITS, Workspace, user_path

FILE_KEYS = (*SPLITS, "unlabelled", "added", *OTHER_QUESTIONS)


def _is_path(name: str) -> bool:
    return (
        "\0" not in name
        and len(name) < 4000
        and all(len(part.encode(errors="replace")) <= 255 for part in name.split("/"))
    )


def patterns(files: str | list[str] | None) -> list[str]:
    return [files] if isinstance(files, str) else files or []


def matches(root: Path, pattern: str) -> list[str]:
    """A file that has the very name wins, so brackets in a name are no pattern."""
    path = user_path(Path(), pattern)
    found = [str(path)] if (root / path).is_file() else glob.glob(str(path), root_dir=root, recursive=True)  # noqa: PTH207
    return sorted(Path(name).as_posix() for name in found if (root / name).is_file() and not name.endswith(".dvc"))


def data_files(root: Path, given: str | list[str] | None) -> list[str]:
    return list(dict.fromkeys(name for each in patterns(given) for name in matches(root, each)))


def is_folder(root: Path, name: str) -> bool:
    """A Hub name has one slash at most, and never starts as a path does."""
    return (
        (root / name).exists() or name.startswith((".", "/", "~", "releases/")) or name.count("/") > 1 or "\\" in name
    )


def missing_files(workspace: Workspace, settings: Settings) -> Iterator[Finding]:
    root, params = workspace.root, settings.params
    named = {f"data.{key}": patterns(getattr(params.data, key)) for key in FILE_KEYS}
    named |= {"model.base": [params.model.base], "train.resume_from": patterns(params.train.resume_from)}
    if impossible := [key for key, names in named.items() if not all(map(_is_path, names))]:
        yield from (error(settings.about(key, "no file can have this name. Check it.")) for key in impossible)
        return
    for split in FILE_KEYS:
        if getattr(params.data, split) == []:
            yield error(settings.about(f"data.{split}", "the list is empty. Name a file."))
        for pattern in patterns(getattr(params.data, split)):
            if not matches(root, pattern):
                remedy = "Paths start at the workspace. If DVC holds the file, run `dvc pull`."
                if user_path(root, pattern).is_dir():
                    remedy = f"It is a folder: name its files, as in {Path(pattern) / '*.csv'}."
                yield error(settings.about(f"data.{split}", f"no file matches {pattern}. {remedy}"))
    if is_folder(root, base := params.model.base):
        folder = user_path(root, base)
        if not (folder / "config.json").is_file():
            remedy = "Check the path. If DVC holds it, run `dvc pull`."
            yield error(settings.about("model.base", f"{base} is no folder with a config.json. {remedy}"))
        if params.model.revision:
            yield error(settings.about("model.revision", "only a Hub name has revisions. Set it to null."))
    if (resume := params.train.resume_from) and not user_path(root, resume).is_dir():
        yield error(settings.about("train.resume_from", f"{resume} is no folder. Check the path."))
    for key, name in (("model.base", base), ("train.resume_from", resume)):
        if name and user_path(root, name).resolve().is_relative_to((root / "out").resolve()):
            yield error(settings.about(key, f"a run replaces {name}. Copy it elsewhere and name the copy."))


class Hashes:
    """Files' hashes, remembered for as long as their size and times stay, since weights are large."""

    def __init__(self, workspace: Workspace) -> None:
        self._path = workspace.local / "hashes.json"
        self._known: dict[str, list[int | str]] = {}
        with suppress(FileNotFoundError, ValueError):
            self._known = json.loads(self._path.read_bytes())

    def of_file(self, path: Path) -> str:
        status = path.stat()
        stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        if self._known.get(str(path), [])[:-1] != stamp:
            self._known[str(path)] = [*stamp, file_hash(path)]
        return str(self._known[str(path)][-1])

    def of_folder(self, folder: Path, globs: Iterable[str] = ("**/*",)) -> str:
        files = sorted({path for pattern in globs for path in folder.glob(pattern) if path.is_file()})
        return text_hash("".join(f"{path.relative_to(folder).as_posix()} {self.of_file(path)}\n" for path in files))

    def save(self) -> None:
        write_text(self._path, json.dumps(self._known))
