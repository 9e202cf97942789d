"""What git may take from a workspace. Users' text can lie in a file of any name, so the rule lists what is safe."""

from contextlib import suppress
from pathlib import Path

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
