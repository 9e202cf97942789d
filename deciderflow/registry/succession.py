"""When a version may take the champion's place. Traffic outranks a test set, which outranks nothing."""

from collections.abc import Collection
from functools import partial

from deciderflow.core.aliases import Aliases
from deciderflow.core.formats.thresholds import OWN, QuestionThresholds, Rule, Thresholds
from deciderflow.core.formats.versions import Index, Version, Withdrawal

NOTHING, TEST_SET, TRAFFIC = range(3)


def rank(rule: Rule) -> int:
    return NOTHING if rule.threshold is None else TRAFFIC if rule.audit else TEST_SET


def is_in_use(index: Index, version: Version) -> bool:
    """Whether the champion or the challenger has its weights."""
    holders = (index.get("champion"), index.get("challenger"))
    return any(holder and holder.model_hash == version.model_hash for holder in holders)


def is_set_aside(index: Index, version: Version) -> bool:
    """Whether its weights are out of use, while older ones are the champion's, as after a rollback."""
    order = [released.model_hash for released in index.versions]
    is_newer = order.index(version.model_hash) > order.index(index.require("champion").model_hash)
    return is_newer and not is_in_use(index, version)


def binding(index: Index, *versions: Version) -> list[Withdrawal]:
    """The withdrawals that hold for a model which is to become the champion, given the versions that it stands for."""
    weights = {version.model_hash for version in versions}
    found = [gone for gone in index.withdrawals if gone.of_champion or gone.model_hash in weights]
    # A new name brings no refuted rule back.
    return list(dict.fromkeys([*found, *(_renamed(gone, index.aliases) for gone in found)]))


def _renamed(gone: Withdrawal, aliases: Aliases) -> Withdrawal:
    today = partial(aliases.option, gone.question)
    side = OWN + today(gone.side.removeprefix(OWN)) if gone.side.startswith(OWN) else gone.side
    changes = {"question": aliases.question(gone.question), "side": side, "apart": tuple(map(today, gone.apart))}
    return gone.model_copy(update=changes)


def oldest_usable_audit(index: Index, version: Version) -> int:
    """That of the last withdrawal which binds it, since the traffic before that has changed. 0: any."""
    return max((gone.audit for gone in binding(index, version)), default=0)


def is_stricter(target_error: float, confidence: float, old: QuestionThresholds) -> bool:
    return target_error < old.target_error or confidence > old.confidence


def as_known_to(champion: Thresholds, newer: Thresholds, aliases: Aliases) -> Thresholds:
    """The newer thresholds under the champion's names, so that the two can be compared."""
    ids = {aliases.question(id): id for id in champion.questions if id not in newer.questions}
    questions = {ids.get(id, id): own for id, own in newer.questions.items()}
    for id in questions.keys() & champion.questions.keys() & aliases.options.keys():
        own, asked = questions[id], champion.questions[id].asked
        if asked and asked.type == "choice" and asked != own.asked:
            sides = aliases.for_learnt(id, {rule.option: rule for rule in own.rules if rule.option}, asked)
            rules = [rule for rule in own.rules if not rule.option]
            rules += [rule.model_copy(update={"answer": OWN + name}) for name, rule in sides.items()]
            limits = aliases.for_learnt(id, own.limits, asked)
            questions[id] = own.model_copy(update={"asked": asked, "limits": limits, "rules": rules})
    return newer.model_copy(update={"questions": questions})


def weaker(champion: Thresholds, newer: Thresholds, asked: Collection[str]) -> list[str]:
    """The questions on which the newer version has weaker evidence. `asked` are its fixed questions."""
    lapsed, found = _outdated(champion, newer), []
    for (name, side), rule in champion.rules.items():
        question = champion.questions[name].asked
        own = newer.questions.get(newer.id_of(name, question) if question else name)
        if name in lapsed or (own is None and name not in asked):  # the user has tightened it, or dropped it
            continue
        rules = own.rules if own else []
        alike = [other for other in rules if other.answer == side] or rules
        if max(map(rank, alike), default=NOTHING) < rank(rule):
            found.append(name)
    return list(dict.fromkeys(found))


def tightened(champion: Thresholds, newer: Thresholds, *, same_weights: bool, is_reviewed: bool = False) -> Thresholds:
    """The champion's thresholds at the newer targets. It takes the newer rules if they are for its own answers.

    Under review a question may clear with no fixed rule, and so gets the newer target too.
    """
    questions = dict(champion.questions)
    for name in (stricter if is_reviewed else _outdated)(champion, newer):
        own, new = questions[name], newer.questions[name]
        if same_weights and champion.min_familiarity == newer.min_familiarity:
            questions[name] = new
            continue
        questions[name] = own.held_to(new)
    return champion.model_copy(update={"questions": questions})


def stricter(champion: Thresholds, newer: Thresholds) -> list[str]:
    """The questions whose target or limits the user has tightened since."""
    return [
        name
        for name, own in champion.questions.items()
        if (new := newer.questions.get(name))
        and (is_stricter(new.target_error, new.confidence, own) or own.lacks(new.limits))
    ]


def _outdated(champion: Thresholds, newer: Thresholds) -> list[str]:
    """The questions that the champion automates at a target which no longer does."""
    return [name for name in stricter(champion, newer) if any(map(rank, champion.questions[name].rules))]
