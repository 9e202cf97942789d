"""The files that the parameters name, and their hashes."""

import glob
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from deciderflow.core.files import file_hash, text_hash, write_text
from deciderflow.core.workspace import OTHER_QUESTIONS, SPLITS, Workspace, user_path

FILE_KEYS = (*SPLITS, "unlabelled", "added", "model_labelled", *OTHER_QUESTIONS)


def patterns(files: str | list[str] | None) -> list[str]:
    return [files] if isinstance(files, str) else files or []


def _matches(root: Path, pattern: str) -> list[str]:
    """A file that has the very name wins, so brackets in a name are no pattern."""
    path = user_path(Path(), pattern)
    found = [str(path)] if (root / path).is_file() else glob.glob(str(path), root_dir=root, recursive=True)  # noqa: PTH207
    return sorted(Path(name).as_posix() for name in found if (root / name).is_file() and not name.endswith(".dvc"))


def data_files(root: Path, given: str | list[str] | None) -> list[str]:
    return list(dict.fromkeys(name for pattern in patterns(given) for name in _matches(root, pattern)))


def is_folder(root: Path, name: str) -> bool:
    """A Hub name has one slash at most, and never starts as a path does."""
    return (
        (root / name).exists() or name.startswith((".", "/", "~", "releases/")) or name.count("/") > 1 or "\\" in name
    )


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
