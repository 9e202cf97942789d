"""releases/: a folder for each version, which DVC tracks, and an index that names the champion, which git tracks.

This says how to read them, and which of a version's rules the index has withdrawn. Only registry/ writes them.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Self

from pydantic import Field

from deciderflow.core.aliases import NO_ALIASES, Aliases
from deciderflow.core.errors import UserError
from deciderflow.core.files import Frozen, StoredFile, file_hash, text_hash
from deciderflow.core.formats.evidence import Comparison
from deciderflow.core.formats.thresholds import (
    OWN,
    THRESHOLDS_FILE,
    QuestionThresholds,
    Rule,
    RuleKey,
    Side,
    Thresholds,
)
from deciderflow.core.workspace import Workspace

RELEASES = "releases"
INDEX_FILE = f"{RELEASES}/index.json"
NOTICES = "withdrawals"
MANIFEST_FILE = "version.json"
PROSE = (".md", ".html")  # no answer depends on these


class Withdrawal(Frozen):
    """A rule that was refuted. After that, only `audit` or a later one can give its question a fixed certificate."""

    model_hash: str
    question: str
    wording: str | None  # a hash of the question, by which it is known under another id
    side: Side
    audit: int
    source: int | None  # the version that had the rule
    version: int  # the first without it
    of_champion: bool  # then the traffic is unlike the test set, which cannot certify a later model either
    by_checks: bool = False  # the live checks refuted it, and `audit` is the next that was to be drawn
    apart: tuple[str, ...] = Field((), exclude_if=lambda apart: not apart)  # the options that the rule left to others

    @classmethod
    def of(
        cls, key: RuleKey, audit: int, source: int | None, version: "Version", held: Thresholds, *, of_champion: bool
    ) -> Self:
        """`held` are the thresholds of `version`."""
        return cls(
            model_hash=version.model_hash,
            question=key[0],
            wording=_wording(held.questions[key[0]]),
            side=key[1],
            audit=audit,
            source=source,
            version=version.number,
            of_champion=of_champion,
            apart=tuple(held.rules[key].apart),
        )

    @property
    def key(self) -> RuleKey:
        return self.question, self.side

    def is_about(self, name: str, question: QuestionThresholds, rule: Rule) -> bool:
        same = name == self.question or (self.wording is not None and self.wording == _wording(question))
        # To give an option a rule of its own, or to take that away, brings no refuted answer back.
        took_over = self.side == "any" and rule.answer.startswith(OWN) and rule.option not in self.apart
        took_back = self.side.startswith(OWN) and rule.option is None and rule.covers(self.side.removeprefix(OWN))
        return same and (rule.answer == self.side or took_over or took_back)

    def outdates(self, rule: Rule, version: float) -> bool:
        return (rule.audit or 0) < self.audit or (rule.audit == self.audit and version < self.version)


def _wording(question: QuestionThresholds) -> str | None:
    return text_hash(question.asked.meaning)[:16] if question.asked else None


def without_refuted(thresholds: Thresholds, withdrawals: Iterable[Withdrawal], version: float = math.inf) -> Thresholds:
    """With no rule that rests on evidence from before a withdrawal. `version` is its number, if it has one yet."""
    changed = {
        (name, rule.answer): rule.switched_off(gone.audit, by_checks=gone.by_checks)
        for gone in sorted(withdrawals, key=lambda gone: gone.audit)
        for name, question in thresholds.questions.items()
        for rule in question.rules
        if gone.is_about(name, question, rule) and gone.outdates(rule, version)
    }
    return thresholds.with_rules(changed)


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
        """Why its folder cannot be used. It reads no weights, so every run can ask it of every version."""
        folder = workspace.root / self.path
        if not (folder / MANIFEST_FILE).is_file():
            return f"{self.path} is missing. Fetch it with `dvc pull {self.path}`."
        manifest = Manifest.read(folder / MANIFEST_FILE)
        if manifest.version != self or not manifest.sizes.items() <= file_sizes(folder).items():
            return self._altered(self.path)
        if file_hash(folder / THRESHOLDS_FILE) != self.thresholds_hash:
            return self._altered(f"{self.path}/{THRESHOLDS_FILE}")
        return None

    def folder(self, workspace: Workspace) -> Path:
        """To answer with, so every file is checked."""
        folder = workspace.root / self.path
        if fault := self.fault(workspace):
            raise UserError(fault)
        if name := Manifest.read(folder / MANIFEST_FILE).altered_file(folder):
            raise UserError(self._altered(f"{self.path}/{name}"))
        return folder

    def thresholds(self, workspace: Workspace) -> Thresholds:
        if fault := self.fault(workspace):
            raise UserError(fault)
        return Thresholds.read(workspace.root / self.path / THRESHOLDS_FILE)

    def _altered(self, path: str) -> str:
        return f"{path} is not as it was released. Restore it with `dvc pull --force {self.path}`."


class Manifest(StoredFile):
    """version.json, in a version's folder."""

    format: int = 2
    version: Version
    state: str | list[str] | None  # `data.state` and `data.columns`, as it was trained
    columns: list[str] | None = None
    sizes: dict[str, int]
    hashes: dict[str, str] = {}  # noqa: RUF012 - format 1 has none

    @classmethod
    def of(cls, folder: Path, version: Version, state: str | list[str] | None, columns: list[str] | None) -> Self:
        sizes = file_sizes(folder)
        hashes = {name: file_hash(folder / name) for name in sizes if not name.endswith(PROSE)}
        return cls(version=version, state=state, columns=columns, sizes=sizes, hashes=hashes)

    def altered_file(self, folder: Path) -> str | None:
        # In format 1 a converted model has thresholds of its own, with no hash.
        converted = not any(name.endswith(".safetensors") and name.startswith("model") for name in self.sizes)
        hashes = self.hashes or ({} if converted else {THRESHOLDS_FILE: self.version.thresholds_hash})
        return next((name for name, known in hashes.items() if _current_hash(folder / name) != known), None)


def file_sizes(folder: Path) -> dict[str, int]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}


def _current_hash(path: Path) -> str | None:
    return _hash_as_of(path, path.stat().st_ctime_ns) if path.is_file() else None


@lru_cache(maxsize=256)
def _hash_as_of(path: Path, _changed: int) -> str:
    """One command may check a folder twice, and weights are large."""
    return file_hash(path)


class Index(StoredFile):
    format: int = 3
    name: str = "deciderflow"  # `tracking.model` at the last run
    log_text: bool | None = None  # and `tracking.log_text`
    champion: int | None
    challenger: int | None = None
    versions: list[Version]
    withdrawals: list[Withdrawal] = []  # noqa: RUF012 - the oldest first
    # At the last run. The versions answer by them.
    aliases: Aliases = Field(NO_ALIASES, exclude_if=lambda aliases: not aliases)

    @classmethod
    def of(cls, workspace: Workspace) -> Self:
        if (workspace.root / INDEX_FILE).exists():
            index = cls.read(workspace.root / INDEX_FILE)
            index = index._from_format_1(workspace) if index.format == 1 else index
            noted = (gone for path in _notices(workspace) for gone in Notice.read(path).withdrawals)
            withdrawals = list(dict.fromkeys([*index.withdrawals, *noted]))
            return index.model_copy(update={"format": 3, "withdrawals": withdrawals})
        if any((workspace.root / RELEASES).glob("v[0-9]*")):
            raise UserError(f"{INDEX_FILE}, which names the champion, is missing. Restore it from git.")
        return cls(champion=None, versions=[])

    def _from_format_1(self, workspace: Workspace) -> Self:
        """There a withdrawal shows only as an audited rule with no threshold."""
        found: dict[tuple[str, RuleKey, int], Withdrawal] = {}
        for version in (version for version in self.versions if not version.fault(workspace)):
            thresholds = version.thresholds(workspace)
            for key, rule in thresholds.rules.items():
                if rule.audit and rule.threshold is None:
                    gone = Withdrawal.of(key, rule.audit, None, version, thresholds, of_champion=True)
                    found.setdefault((version.model_hash, key, rule.audit), gone)
        return self.model_copy(update={"withdrawals": list(found.values())})

    def withdrawn(self, version: Version) -> list[Withdrawal]:
        """The rules of its own weights."""
        return [gone for gone in self.withdrawals if gone.model_hash == version.model_hash]

    def in_force(self, version: Version, thresholds: Thresholds) -> Thresholds:
        """Its thresholds, less what audits have refuted since its release."""
        return without_refuted(thresholds, self.withdrawn(version), version.number)

    def is_refuted(self, version: Version, thresholds: Thresholds) -> bool:
        rules = self.in_force(version, thresholds).rules
        return any(rule.threshold != rules[key].threshold for key, rule in thresholds.rules.items())

    def get(self, name: str) -> Version | None:
        """By `3`, `v3`, `champion` or `challenger`."""
        roles = {"champion": self.champion, "challenger": self.challenger}
        wanted = str(roles[name]) if name in roles else name.lower().removeprefix("v")
        return next((version for version in self.versions if str(version.number) == wanted), None)

    def require(self, name: str) -> Version:
        if found := self.get(name):
            return found
        if not self.versions:
            raise UserError("No model has been released yet. `deciderflow run` releases one that passes the gate.")
        if name == "challenger":
            raise UserError("No challenger is waiting. `deciderflow status` says what holds now.")
        known = ", ".join(version.name for version in self.versions)
        raise UserError(f"{INDEX_FILE} has no version {name!r}. The versions are {known}.")


class Notice(StoredFile):
    """Withdrawals by the live checks. They cannot wait for a run to let go of the index, which takes them in later."""

    withdrawals: list[Withdrawal]


def _notices(workspace: Workspace) -> list[Path]:
    return sorted((workspace.local / NOTICES).glob("[0-9]*.json"))


def index_stamp(workspace: Workspace) -> tuple[bytes, list[Path]]:
    """It changes whenever `Index.of` would."""
    try:
        return (workspace.root / INDEX_FILE).read_bytes(), _notices(workspace)
    except OSError:
        return b"", []


class ChampionComparison(Frozen):
    """The champion as A and the candidate as B. It is kept, so that a rerun need not score the champion again."""

    key: str  # of the two models and the test set
    comparison: Comparison


class Release(StoredFile):
    format: int = 2
    accepted: bool
    reasons: list[str]  # for a rejection
    model_hash: str
    thresholds_hash: str | None = None  # format 1 has none
    version: int | None  # the candidate's, if it has been released, now or earlier
    champion: int | None  # after this run
    summary: str
    trial: ChampionComparison | None

    def is_about(self, candidate: Version) -> bool:
        return (self.model_hash, self.thresholds_hash) == (candidate.model_hash, candidate.thresholds_hash)


def release_file(workspace: Workspace) -> Path:
    return workspace.out / "release.json"


def last_release(workspace: Workspace) -> Release | None:
    try:
        return Release.read(release_file(workspace))
    except UserError:  # the next verdict replaces it
        return None
