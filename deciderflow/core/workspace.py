"""Where things stand in a workspace, and which of them git may take.

Users' text can lie in a file of any name, so the rule for git lists what is safe.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Split = Literal["train", "validation", "test"]
OtherQuestions = Literal["retention", "replay"]  # records that ask what the base could answer already
OTHER_QUESTIONS: tuple[OtherQuestions, ...] = ("retention", "replay")
STORE_VARIABLE = "DECIDERFLOW_STORE_URL"
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
MARK = b"# deciderflow:"
RULES = b"""\
# deciderflow: git takes only the files named here, so that your records' text stays out of it.
# To commit another file, use `git add --force`, or add a line such as `!/notes.md` at the end.
*
!*/
!.gitignore
!.gitattributes
!.dvcignore
!*.dvc
!dvc.yaml
!dvc.lock
!/.dvc/config
!/params.yaml
!/prefect.yaml
!/*.lock.json
!/recipes/**
!/releases/index.json
!/audits/report.html
!/search/result.*
!/README.md
!/*.py
!/*.sh
/out/
/.deciderflow/
/mlartifacts/
/dvc_plots/

"""


def user_path(root: Path, name: str) -> Path:
    """A path as the user wrote it: from the workspace, from `~`, or absolute."""
    return root / os.path.expanduser(name)  # noqa: PTH111  (pathlib's raises for `~typo`)


@dataclass(frozen=True)
class Workspace:
    root: Path
    dry_run: Path | None = None  # takes the outputs of a run that must leave no trace

    @property
    def params_file(self) -> Path:
        return self.root / "params.yaml"

    @property
    def local(self) -> Path:
        """What belongs to this machine alone, and is in neither git nor DVC."""
        return self.root / ".deciderflow"

    @property
    def store_file(self) -> Path:
        """The decisions and labels of `--review`, unless STORE_VARIABLE names another place."""
        return self.root / "review.db"

    @property
    def has_store(self) -> bool:
        return bool(os.environ.get(STORE_VARIABLE, "").strip()) or self.store_file.exists()

    @property
    def pause_file(self) -> Path:
        """While it exists, nothing that this workspace answers clears."""
        return self.local / "paused"

    @property
    def out(self) -> Path:
        return self.dry_run or self.root / "out"

    @property
    def resolved_params(self) -> Path:
        return self.out / "params.json"

    @property
    def data(self) -> Path:
        return self.out / "data"

    @property
    def train(self) -> Path:
        return self.out / "train"

    @property
    def model(self) -> Path:
        return self.out / "model"

    @property
    def calibration(self) -> Path:
        return self.out / "calibration"

    @property
    def eval(self) -> Path:
        return self.out / "eval"

    @property
    def unlabelled(self) -> Path:
        return self.data / "unlabelled.arrow"

    def inputs(self, stage: str) -> Path:
        return self.out / "inputs" / f"{stage}.json"

    def split(self, split: Split) -> Path:
        return self.data / f"{split}.arrow"


def template(name: str) -> Path:
    """A file that ships with the package."""
    return Path(__file__).parents[1] / "templates" / name


def user_cache() -> Path:
    """For what any workspace can use, and what can be made again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "deciderflow"


def restrict_git(root: Path) -> None:
    """Once. The rules go first, since git lets the later line win, and that should be the user's own."""
    path = root / ".gitignore"
    present = path.read_bytes() if path.exists() else b""
    if MARK not in present:
        with suppress(PermissionError):  # nothing can be written beside it either
            path.write_bytes(RULES + present.removeprefix(b"\xef\xbb\xbf"))


def ignore_in_git(folder: Path, patterns: list[str]) -> None:
    gitignore = folder / ".gitignore"
    present = gitignore.read_bytes().splitlines() if gitignore.exists() else []
    lines = present + [line.encode() for line in patterns if line.encode() not in present]
    gitignore.write_bytes(b"\n".join(lines) + b"\n")
