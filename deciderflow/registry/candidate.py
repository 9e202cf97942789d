"""What becomes of the candidate, the model in out/: a new version, and the champion or the challenger."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from deciderflow.core.formats.thresholds import THRESHOLDS_FILE, Thresholds
from deciderflow.core.formats.training import Lineage
from deciderflow.core.formats.versions import Index, Version, Withdrawal, without_refuted
from deciderflow.core.params.sections import DataParams
from deciderflow.core.text import listed
from deciderflow.core.workspace import Workspace
from deciderflow.models.folder import ModelFolder
from deciderflow.registry import succession
from deciderflow.registry.releases import Releases

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    """A twin of it is a version with other weights from the same data and parameters, as before an upgrade."""

    weights: Version  # with no number
    tested: Thresholds
    proven: Thresholds  # those, less the rules that withdrawals deny it or its twins
    released: Version | None  # its version, if it has one already
    set_aside: Version | None  # its last twin, if an older model has been made the champion over that

    @classmethod
    def of(cls, workspace: Workspace, index: Index) -> Self:
        model, tested = ModelFolder(workspace.model), Thresholds.read(workspace.eval / THRESHOLDS_FILE)
        weights = Version(number=0, mlflow_run=model.run, model_hash=model.hash, thresholds_hash=tested.hash)
        twins = [
            version
            for version in index.versions
            if version.model_hash != weights.model_hash
            and not version.fault(workspace)
            and _same_inputs(ModelFolder(workspace.root / version.path).own_lineage, model.own_lineage)
        ]
        binding = succession.binding(index, weights, *twins)
        set_aside = twins[-1] if twins and succession.is_set_aside(index, twins[-1]) else None
        released = _released_before(index, weights, tested, binding)
        return cls(weights, tested, without_refuted(tested, binding), released, set_aside)


def admit(releases: Releases, candidate: Candidate, data: DataParams, *, is_reviewed: bool) -> Version:
    """The version of a candidate that has passed the gate.

    A new one waits if the champion has stronger evidence, or if live checks are there to judge it: the champion's
    own checks count for no other version, even of the same weights. Those need not wait at a stricter target.
    """
    if version := candidate.released:
        if version.number == releases.index.champion and version.thresholds_hash == candidate.tested.hash:
            releases.restore(version, candidate.tested, data)  # it may be a lost champion, whose absence was waived
        return version
    held, version = _champions_rules(releases), releases.ship(candidate.weights, candidate.proven, data)
    if candidate.set_aside and not succession.is_in_use(releases.index, version):
        return version  # with no role: as the challenger, it would undo the rollback at the next audit
    asked = ModelFolder(releases.workspace.model).questions
    is_judged = bool(is_reviewed and asked and held)
    if held and releases.index.require("champion").model_hash == version.model_hash:
        is_judged = is_judged and not succession.stricter(held, candidate.proven)
    if is_judged or (held and succession.weaker(held, candidate.proven, asked)):
        releases.set_challenger(version)
    else:
        releases.set_champion(version)
    return version


def tighten_champion(releases: Releases, candidate: Candidate, *, is_reviewed: bool) -> None:
    """A champion that goes on must not clear at a target that the user has tightened, or by a refuted rule."""
    if (held := _champions_rules(releases)) is None:
        return
    champion = releases.index.require("champion")
    same_weights = champion.model_hash == candidate.weights.model_hash
    thresholds = succession.tightened(held, candidate.proven, same_weights=same_weights, is_reviewed=is_reviewed)
    released = champion.thresholds(releases.workspace).rules
    if is_reviewed:  # a withdrawal holds as it is, and a new version would lose what the checks have granted since
        changed = succession.stricter(held, candidate.proven)
    else:
        changed = [key[0] for key, rule in released.items() if rule.threshold and rule != thresholds.rules[key]]
    if changed:
        note = f"{champion.name}'s rule for {listed(dict.fromkeys(changed))} is not certified at the present target."
        version = releases.amend(champion, thresholds, [note])
        log.warning("%s So the champion is now %s, the same model with only the rules that are.", note, version.name)


def _same_inputs(one: Lineage, other: Lineage) -> bool:
    """A parameter counts only if both have it, since a release may add or drop some."""
    for sections in ((one.model, other.model), (one.train, other.train)):
        first, second = (section.model_dump(exclude_unset=True) for section in sections)
        if any(first[key] != second[key] for key in first.keys() & second.keys()):
            return False
    return (one.base_revision, one.hashes) == (other.base_revision, other.hashes)


def _released_before(
    index: Index, weights: Version, tested: Thresholds, binding: Sequence[Withdrawal]
) -> Version | None:
    """New thresholds make a new version only of weights that are in use, or they could undo a rollback."""
    same = [version for version in index.versions if version.model_hash == weights.model_hash]
    # It was released without the rules that had been withdrawn by then.
    hashes = {without_refuted(tested, binding[:count]).hash for count in range(len(binding) + 1)}
    exact = [version for version in same if version.thresholds_hash in hashes]
    found = exact if exact or succession.is_in_use(index, weights) else same
    return found[-1] if found else None


def _champions_rules(releases: Releases) -> Thresholds | None:
    """Those in force. None where there is no champion, or its folder is not here."""
    champion = releases.index.get("champion")
    if champion is None or champion.fault(releases.workspace):
        return None
    return releases.index.in_force(champion, champion.thresholds(releases.workspace))
