"""A workspace as a repository of DVC's and git's: its start, and the files that they track."""

import json
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from ruamel.yaml import YAML

from deciderflow.core.dvc_internals import add_files, start_repo
from deciderflow.core.errors import UserError
from deciderflow.core.workspace import ignore_in_git, restrict_git, template

# Outside git, DVC writes no .gitignore, and a later `git init` would take its cache and the data.
IGNORED_BY_DVC = ["/config.local", "/tmp", "/cache"]


def create_workspace(folder: Path) -> None:
    """Write dvc.yaml, prefect.yaml, .gitignore and data/, and start DVC. Overwrites nothing."""
    pipeline = {folder / name: template(name).read_bytes() for name in ("dvc.yaml", "prefect.yaml")}
    for path, content in pipeline.items():
        if path.exists() and path.read_bytes() != content:
            raise UserError(f"{path} exists and belongs to another pipeline. Choose another folder.")
    (folder / "data").mkdir(parents=True, exist_ok=True)
    for path, content in pipeline.items():
        path.write_bytes(content)
    restrict_git(folder)
    if not (folder / ".dvc").is_dir():
        _start_dvc(folder.resolve())
    ignore_in_git(folder / ".dvc", IGNORED_BY_DVC)


def _start_dvc(folder: Path) -> None:
    git_root = next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), None)
    if git_root is None and git(folder, "init"):  # DVC's experiments need one
        git_root = folder
    try:
        start_repo(folder, git_root)
    except UserError:  # in a folder that git ignores
        start_repo(folder, None)


def commit_first(folder: Path, names: Iterable[str]) -> None:
    """In a repository of the workspace's own that has no commit, from which no experiment could start."""
    if (folder / ".git").is_dir() and not git(folder, "rev-parse", "HEAD"):
        present = [name for name in names if (folder / name).exists()]
        author = [] if git(folder, "var", "GIT_AUTHOR_IDENT") else ["-c", "user.name=deciderflow", "-c", "user.email="]
        git(folder, "--literal-pathspecs", "add", "--", *present)
        # The sample's rows are nobody's text, and .gitignore cannot tell them from the user's.
        git(folder, "--literal-pathspecs", "add", "--force", "--", *(name for name in present if "/" in name))
        git(folder, *author, "commit", "--no-gpg-sign", "--message", "Make a deciderflow workspace")


def track_data(folder: Path, files: Iterable[Path]) -> None:
    """`dvc add` the files, which are absolute or start at the current folder, if `folder` has DVC."""
    if not (folder / ".dvc").is_dir():
        return
    folder, paths = folder.resolve(), [Path(file).resolve() for file in files]
    if outside := [path for path in paths if not path.is_relative_to(folder)]:
        raise UserError(f"DVC could not track {outside[0]}: it lies outside the workspace.")
    # DVC refuses those that git has.
    paths = [path for path in paths if not git(folder, "--literal-pathspecs", "ls-files", "--error-unmatch", str(path))]
    if paths:
        add_files(folder, [str(path.relative_to(folder)) for path in paths])
    for path in paths:
        ignore_in_git(path.parent, ["/" + re.sub(r"[][!*#?\\]", r"\\\g<0>", path.name)])


def tracked_files(folder: Path, pointers: Iterable[Path]) -> dict[Path, dict[Path, str]]:
    """What these .dvc files track: for each file or folder, the hashes of its files, as far as the cache lists them."""
    found = {}
    for pointer in pointers:
        for output in (YAML(typ="safe").load(pointer) or {}).get("outs", []):
            path, md5 = pointer.parent / output["path"], output.get("md5", "")
            cached = folder / ".dvc/cache/files/md5" / md5[:2] / md5[2:]
            files = json.loads(cached.read_bytes()) if md5.endswith(".dir") and cached.exists() else []
            found[path] = {path: md5} | {path / file["relpath"]: file["md5"] for file in files}
    return found


def git_history(folder: Path) -> Iterator[tuple[str, bytes]]:
    """The name and the content of each file that git has kept or staged under `folder`."""
    if git(folder, "rev-parse"):
        everything = ["--all", "--reflog", "--indexed-objects", "--full-history", "--objects", "--missing=allow-any"]
        with (
            subprocess.Popen(["git", "rev-list", *everything, "--", "."], cwd=folder, stdout=subprocess.PIPE) as names,
            subprocess.Popen(
                ["git", "cat-file", "--batch=%(objectsize) %(rest)"],
                cwd=folder,
                stdin=names.stdout,
                stdout=subprocess.PIPE,
            ) as contents,
        ):
            while contents.stdout and (header := contents.stdout.readline()):
                size, _, name = header.decode(errors="replace").strip().partition(" ")
                yield name or "a commit's message", contents.stdout.read(int(size) + 1)[:-1]


def git(folder: Path, *arguments: str) -> bool:
    """Whether it worked. A workspace can do without git."""
    if not shutil.which("git"):
        return False
    return not subprocess.run(["git", *arguments], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True).returncode
