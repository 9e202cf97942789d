"""What becomes of the candidate, the model in out/: a new version, and the champion or the challenger."""

import logging
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from deciderflow.core.aliases import Aliases
from deciderflow.core.formats.thresholds import THRESHOLDS_FILE, Thresholds
from deciderflow.core.formats.versions import Index, Version, Withdrawal, without_refuted
from deciderflow.core.params.sections import DataParams
from deciderflow.core.text import listed
from deciderflow.core.workspace import Workspace
from deciderflow.models.folder import ModelFolder
from deciderflow.registry import succession
from deciderflow.registry.releases import Releases
from deciderflow.registry.renaming import has_same_data

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    """A twin of it is a version with other weights from the same data and parameters, as before an upgrade.

    Its options may have had other names.
    """

    weights: Version  # with no number
    tested: Thresholds
    proven: Thresholds  # those, less the rules that withdrawals deny it or its twins
    released: Version | None  # its version, if it has one already
    set_aside: Version | None  # its last twin, if an older model has been made the champion over that
    renames: Version | None  # the champion or the challenger, if that is a twin under the old names

    @classmethod
    def of(cls, workspace: Workspace, index: Index) -> Self:
        model, tested = ModelFolder(workspace.model), Thresholds.read(workspace.eval / THRESHOLDS_FILE)
        weights = Version(number=0, mlflow_run=model.run, model_hash=model.hash, thresholds_hash=tested.hash)
        alike = {
            version: folder
            for version in index.versions
            if version.model_hash != weights.model_hash
            and not version.fault(workspace)
            and _same_parameters((folder := ModelFolder(workspace.root / version.path)), model, index.aliases)
        }
        renamed = [old for old in alike if index.aliases and has_same_data(workspace, alike[old], index.aliases)]
        twins = [old for old in alike if old in renamed or alike[old].own_lineage.hashes == model.own_lineage.hashes]
        binding = succession.binding(index, weights, *twins)
        renames = next((holder for holder in map(index.get, ("challenger", "champion")) if holder in renamed), None)
        set_aside = twins[-1] if twins and not renames and succession.is_set_aside(index, twins[-1]) else None
        released = _released_before(index, weights, tested, binding, renames or weights)
        return cls(weights, tested, without_refuted(tested, binding), released, set_aside, renames)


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
    if candidate.renames and _keeps_place(releases, candidate.renames, candidate.proven, is_reviewed=is_reviewed):
        return version
    aliases, asked = releases.index.aliases, ModelFolder(releases.workspace.model).questions
    proven = succession.as_known_to(held, candidate.proven, aliases) if held else candidate.proven
    is_judged = bool(is_reviewed and asked and held)
    if held and releases.index.require("champion").model_hash == version.model_hash:
        is_judged = is_judged and not succession.stricter(held, proven)
    if is_judged or (held and succession.weaker(held, proven, asked)):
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
    proven = succession.as_known_to(held, candidate.proven, releases.index.aliases)
    thresholds = succession.tightened(held, proven, same_weights=same_weights, is_reviewed=is_reviewed)
    released = champion.thresholds(releases.workspace).rules
    if is_reviewed:  # a withdrawal holds as it is, and a new version would lose what the checks have granted since
        changed = succession.stricter(held, proven)
    else:
        changed = [key[0] for key, rule in released.items() if rule.threshold and rule != thresholds.rules[key]]
    if changed:
        note = f"{champion.name}'s rule for {listed(dict.fromkeys(changed))} is not certified at the present target."
        version = releases.amend(champion, thresholds, [note])
        log.warning("%s So the champion is now %s, the same model with only the rules that are.", note, version.name)


def _keeps_place(releases: Releases, holder: Version, proven: Thresholds, *, is_reviewed: bool) -> bool:
    """Whether it has evidence to lose to a mere renaming of itself, tested on as many rows at the same targets."""
    index = releases.index
    held = index.in_force(holder, holder.thresholds(releases.workspace))
    own = succession.as_known_to(held, proven, index.aliases)
    rows = ([question.test_rows for question in one.questions.values()] for one in (held, own))
    if succession.stricter(held, own) or succession.stricter(own, held) or operator.ne(*rows):
        return False
    return is_reviewed or holder.number == index.challenger or any(map(succession.rank, held.rules.values()))


def _same_parameters(old: ModelFolder, new: ModelFolder, aliases: Aliases) -> bool:
    """A parameter counts only if both have it, since a release may add or drop some."""
    one, other = old.own_lineage, new.own_lineage
    for sections in ((one.model, other.model), (one.train, other.train)):
        first, second = (section.model_dump(exclude_unset=True) for section in sections)
        if isinstance(weights := first.get("class_weights"), dict):
            first["class_weights"] = aliases.numbered(old.questions).weights(weights)
        if any(first[key] != second[key] for key in first.keys() & second.keys()):
            return False
    return one.base_revision == other.base_revision


def _released_before(
    index: Index, weights: Version, tested: Thresholds, binding: Sequence[Withdrawal], stands_for: Version
) -> Version | None:
    """New thresholds make a new version only of weights that are in use, or they could undo a rollback."""
    same = [version for version in index.versions if version.model_hash == weights.model_hash]
    # It was released without the rules that had been withdrawn by then.
    hashes = {without_refuted(tested, binding[:count]).hash for count in range(len(binding) + 1)}
    exact = [version for version in same if version.thresholds_hash in hashes]
    found = exact if exact or succession.is_in_use(index, weights) or succession.is_in_use(index, stands_for) else same
    return found[-1] if found else None


def _champions_rules(releases: Releases) -> Thresholds | None:
    """Those in force. None where there is no champion, or its folder is not here."""
    champion = releases.index.get("champion")
    if champion is None or champion.fault(releases.workspace):
        return None
    return releases.index.in_force(champion, champion.thresholds(releases.workspace))
