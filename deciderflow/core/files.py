"""The files that pass between stages: frozen, versioned, and written whole or not at all."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from deciderflow.core.errors import UserError


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class StoredFile(Frozen):
    """A JSON file. A subclass whose shape changes raises the default of `format` and migrates the older ones."""

    format: int = 1

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            content = json.loads(path.read_bytes())
            if content["format"] > cls.model_fields["format"].default:
                raise UserError(f"{path} has format {content['format']}, from a newer deciderflow. Upgrade to read it.")
            return cls.model_validate(content)
        except FileNotFoundError:
            raise UserError(f"{path} is missing. Run `deciderflow run` to make it, or `dvc pull` to get it.") from None
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, ValidationError) as error:
            raise UserError(f"{path} is damaged ({error}). Restore it with `dvc checkout` or from git.") from None

    def to_json(self) -> str:
        return self.model_dump_json(indent=2) + "\n"

    def write(self, path: Path) -> None:
        write_text(path, self.to_json())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft file that takes the place of `path` once the block has ended well."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def sweep_drafts(folder: Path, name: str = "*") -> None:
    """Delete what killed processes left half-written. A draft with no process in its name needs the caller's lease."""
    for draft in folder.glob(f".{name}.*draft"):
        owner = draft.name.split(".")[-2]
        if not (owner.isdigit() and _is_running(int(owner))):
            shutil.rmtree(draft, ignore_errors=True) if draft.is_dir() else draft.unlink(missing_ok=True)


def _is_running(process: int) -> bool:
    import psutil  # an export does without it

    return psutil.pid_exists(process)


def write_text(path: Path, text: str) -> None:
    """Replace rather than overwrite: an output may be a hard link into DVC's cache."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


@contextmanager
def building(folder: Path) -> Iterator[Path]:
    """Yield a draft folder that takes the place of `folder` once the block has ended well."""
    draft = folder.with_name(f".{folder.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        yield draft
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def link_or_copy(source: Path | str, target: Path | str) -> None:
    try:
        os.link(source, target)
    except OSError:  # another disk, or one without hard links
        shutil.copyfile(source, target)


def file_hash(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
