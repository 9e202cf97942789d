"""What becomes of the candidate, the model in out/: a new version, and the champion or the challenger."""

import logging

from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.core.formats.versions import Index, Version, without_refuted
from deciderflow.core.params.data import DataParams
from deciderflow.core.text import listed
from deciderflow.models.folder import ModelFolder
from deciderflow.registry import succession
from deciderflow.registry.releases import Releases

log = logging.getLogger(__name__)


def released_before(index: Index, candidate: Version, tested: Thresholds) -> Version | None:
    """New thresholds make a new version only of weights that are in use, or they could undo a rollback."""
    same = [version for version in index.versions if version.model_hash == candidate.model_hash]
    # It was released without the rules that had been withdrawn by then.
    gone = succession.binding(index, candidate)
    hashes = {without_refuted(tested, gone[:count]).hash for count in range(len(gone) + 1)}
    exact = [version for version in same if version.thresholds_hash in hashes]
    found = exact if exact or index.get("champion") in same or index.get("challenger") in same else same
    return found[-1] if found else None


def admit(releases: Releases, candidate: Version, tested: Thresholds, data: DataParams) -> Version:
    """The version of a candidate that has passed the gate. A new one waits if the champion has stronger evidence."""
    workspace, index = releases.workspace, releases.index
    if version := released_before(index, candidate, tested):
        if version.number == index.champion and version.thresholds_hash == candidate.thresholds_hash:
            releases.restore(version, tested, data)  # it may be a lost champion, whose absence was waived
        return version
    held = _champions_rules(releases)
    thresholds = without_refuted(tested, succession.binding(index, candidate))
    version = releases.ship(candidate, thresholds, data)
    if held and succession.weaker(held, thresholds, ModelFolder(workspace.model).questions):
        releases.set_challenger(version)
    else:
        releases.set_champion(version)
    return version


def tighten_champion(releases: Releases, candidate: Version, tested: Thresholds) -> None:
    """A champion that goes on must not clear at a target that the user has tightened, or by a refuted rule."""
    if (held := _champions_rules(releases)) is None:
        return
    champion = releases.index.require("champion")
    newer = without_refuted(tested, succession.binding(releases.index, candidate))
    thresholds = succession.tightened(held, newer, same_weights=champion.model_hash == candidate.model_hash)
    released = champion.thresholds(releases.workspace).rules
    if changed := [key[0] for key, rule in released.items() if rule.threshold and rule != thresholds.rules[key]]:
        note = f"{champion.name}'s rule for {listed(dict.fromkeys(changed))} is not certified at the present target."
        version = releases.amend(champion, thresholds, [note])
        log.warning("%s So the champion is now %s, the same model with only the rules that are.", note, version.name)


def _champions_rules(releases: Releases) -> Thresholds | None:
    """Those in force. None where there is no champion, or its folder is not here."""
    champion = releases.index.get("champion")
    if champion is None or champion.fault(releases.workspace):
        return None
    return releases.index.in_force(champion, champion.thresholds(releases.workspace))
