"""releases/: a folder for each version, which DVC tracks, and an index that names the champion, which git tracks."""

import os
import shutil
from pathlib import Path
from typing import Self

from deciderflow.core.errors import UserError
from deciderflow.core.files import Frozen, StoredFile, text_hash
from deciderflow.core.workspace import Workspace

RELEASES = "releases"
INDEX_FILE = f"{RELEASES}/index.json"
MANIFEST_FILE = "version.json"


def link_or_copy(source: Path | str, target: Path | str) -> None:
    try:
        os.link(source, target)
    except OSError:  # another disk, or one without hard links
        shutil.copyfile(source, target)


class Version(Frozen):
    number: int
    mlflow_run: str
    model_hash: str
    thresholds_hash: str

    @property
    def name(self) -> str:
        return f"v{self.number}"

    @property
    def path(self) -> str:
        return f"{RELEASES}/{self.name}"

    @property
    def key(self) -> str:
        return text_hash(self.model_dump_json())[:16]

    def fault(self, workspace: Workspace) -> str | None:
        """Why its folder cannot be used."""
        folder = workspace.root / self.path
        if not (folder / MANIFEST_FILE).is_file():
            return f"{self.path} is missing. Fetch it with `dvc pull {self.path}`."
        manifest = Manifest.read(folder / MANIFEST_FILE)
        if manifest.version != self or not manifest.sizes.items() <= file_sizes(folder).items():
            return f"{self.path} is not as it was released. Restore it with `dvc pull --force {self.path}`."
        return None

    def folder(self, workspace: Workspace) -> Path:
        if fault := self.fault(workspace):
            raise UserError(fault)
        return workspace.root / self.path


class Manifest(StoredFile):
    """version.json, in a version's folder."""

    version: Version
    state: str | list[str] | None  # `data.state` and `data.columns`, as it was trained
    columns: list[str] | None = None
    sizes: dict[str, int]


def file_sizes(folder: Path) -> dict[str, int]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}


class Index(StoredFile):
    name: str = "deciderflow"  # in MLflow's registry: `tracking.model` at the last run
    champion: int | None
    versions: list[Version]

    @classmethod
    def of(cls, workspace: Workspace) -> Self:
        if (workspace.root / INDEX_FILE).exists():
            return cls.read(workspace.root / INDEX_FILE)
        if any((workspace.root / RELEASES).glob("v[0-9]*")):
            raise UserError(f"{INDEX_FILE}, which names the champion, is missing. Restore it from git.")
        return cls(champion=None, versions=[])

    def next_number(self, workspace: Workspace) -> int:
        """Past every folder too: git may have brought back an older index, and a release is never written again."""
        names = (path.name.removesuffix(".dvc")[1:] for path in (workspace.root / RELEASES).glob("v[0-9]*"))
        return 1 + max([0, *(each.number for each in self.versions), *(int(name) for name in names if name.isdigit())])

    def save(self, workspace: Workspace) -> None:
        self.write(workspace.root / INDEX_FILE)

    def get(self, name: str) -> Version | None:
        """By `3`, `v3` or `champion`."""
        wanted = str(self.champion) if name == "champion" else name.lower().removeprefix("v")
        return next((each for each in self.versions if str(each.number) == wanted), None)

    def require(self, name: str) -> Version:
        if found := self.get(name):
            return found
        if not self.versions:
            raise UserError("No model has been released yet. `deciderflow run` releases one that passes the gate.")
        known = ", ".join(each.name for each in self.versions)
        raise UserError(f"{INDEX_FILE} has no version {name!r}. The versions are {known}.")
