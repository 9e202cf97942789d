"""What an audit's verdicts mean for the versions: which are released, and which is the champion. It writes nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from deciderflow.core.artifacts.audit import AUDITS, AnsweredRow, Audit
from deciderflow.core.artifacts.evidence import REPORT_FILE
from deciderflow.core.artifacts.thresholds import SIDE_NAMES, RuleKey, Thresholds
from deciderflow.core.artifacts.versions import Index, Version, Withdrawal
from deciderflow.core.data.text import listed
from deciderflow.core.workspace import Workspace
from deciderflow.flows.traffic.certifying import clearing
from deciderflow.flows.traffic.reading import Released
from deciderflow.flows.traffic.rival import Rival
from deciderflow.flows.traffic.verdicts import Verdict, judge
from deciderflow.stages.register import succession
from deciderflow.stages.register.shipping import next_version

MOST_TOLD = 12
COVERAGE_MARGIN = 0.05  # by which a challenger may clear less of the traffic than an audited champion


@dataclass
class Ruling:
    index: Index
    version: Version  # the audited model
    thresholds: Thresholds  # its own
    verdicts: list[Verdict]
    lines: list[str] = field(default_factory=list)
    withdrawn: list[str] = field(default_factory=list)
    releases: list[tuple[Version, Version, Thresholds]] = field(default_factory=list)  # from, to, and with


def rule_on(workspace: Workspace, index: Index, audit: Audit, model: Released) -> Ruling:
    rows, champion = audit.rows(workspace), Released.of(workspace)
    challenger = Released.of(workspace, "challenger") if index.challenger else None
    of_challenger = model.version != champion.version
    baseline = _before_this_audit(workspace, index, audit, model)
    verdicts = judge(audit, rows, baseline)
    ruling = Ruling(_without_reversed(index, audit, model.version, verdicts), model.version, baseline, verdicts)
    rival = Rival.of(workspace, model, rows) if of_challenger else None
    checked = rival.judge(audit) if rival else []
    ruling.lines += _lines(verdicts, baseline, "")
    ruling.lines += _lines(checked, champion.thresholds, f", in the champion {champion.version.name}")
    ruling.withdrawn = list(dict.fromkeys(one.key[0] for one in (*checked, *verdicts) if one.change == "withdrawn"))

    own = (champion.thresholds, checked) if of_challenger else (baseline, verdicts)
    version, held = _amend(workspace, ruling, audit, "champion", champion, *own)
    if not of_challenger:
        ruling.version, ruling.thresholds = version, held
    if challenger:
        own = (baseline, verdicts) if of_challenger else (challenger.thresholds, [])
        inherited = list(succession.inherited(ruling.index, held, challenger.version))
        version, thresholds = _amend(workspace, ruling, audit, "challenger", challenger, *own, inherited)
        weaker = succession.weaker(held, thresholds, challenger.folder.questions)
        behind = [f"its evidence for {listed(weaker)} is weaker"] if weaker else []
        if of_challenger:
            ruling.version, ruling.thresholds = version, thresholds
            behind = behind or list(_clears_less(held, thresholds, checked, rows))
        if behind:
            ruling.lines.append(f"{version.name} waits as the challenger, since {' and '.join(behind[:MOST_TOLD])}.")
        else:
            ruling.index = ruling.index.model_copy(update={"champion": version.number, "challenger": None})
    ruling.lines.append(_about_champion(ruling.index.require("champion"), champion.version, challenger))
    return ruling


def _before_this_audit(workspace: Workspace, index: Index, audit: Audit, model: Released) -> Thresholds:
    """With each rule that this audit withdrew, so that labels which are filled in or corrected judge it anew."""
    withdrawn, rules = index.withdrawn(model.version), {}
    for key, gone in withdrawn.items():
        if gone.audit != audit.number or gone.inherited or model.thresholds.rules[key].audit != audit.number:
            continue
        earlier = (old for old in reversed(index.versions) if old.number < gone.version and not old.fault(workspace))
        then = (old.thresholds(workspace) for old in earlier if audit.is_of(old, old.thresholds(workspace)))
        if (last := next(then, None)) and last.rules[key].max_error == model.thresholds.rules[key].max_error:
            rules[key] = last.rules[key]
    others = [gone for key, gone in withdrawn.items() if key not in rules]
    return succession.without_refuted(model.thresholds.with_rules(rules), others)


def _without_reversed(index: Index, audit: Audit, version: Version, verdicts: Sequence[Verdict]) -> Index:
    """Without this audit's withdrawals of a rule that its labels now uphold."""
    upheld = {one.key for one in verdicts if one.change != "withdrawn" and one.rule.threshold is not None}
    own = {gone for key, gone in index.withdrawn(version).items() if key in upheld and gone.audit == audit.number}
    return index.model_copy(update={"withdrawals": [gone for gone in index.withdrawals if gone not in own]})


def _amend(
    workspace: Workspace,
    ruling: Ruling,
    audit: Audit,
    role: str,
    model: Released,
    thresholds: Thresholds,
    verdicts: Sequence[Verdict],
    inherited: Sequence[Withdrawal] = (),
) -> tuple[Version, Thresholds]:
    """Enter the version that the verdicts call for, if it differs, as the holder of `role`."""
    known = ruling.index.withdrawn(model.version)
    refuted = [
        Withdrawal(model_hash=model.version.model_hash, question=name, side=side, audit=audit.number, version=0)
        for name, side in (one.key for one in verdicts if one.change == "withdrawn")
        if (name, side) not in known or known[name, side].audit != audit.number
    ]
    thresholds = thresholds.with_rules({one.key: one.rule for one in verdicts if one.change})
    thresholds = succession.without_refuted(thresholds, [*inherited, *known.values()] if role == "challenger" else [])
    if thresholds.rules == model.thresholds.rules and not inherited:
        return model.version, model.thresholds
    version = next_version(workspace, ruling.index, model.version, thresholds)
    withdrawals = [gone.model_copy(update={"version": version.number}) for gone in (*inherited, *refuted)]
    ruling.index = ruling.index.adding(version, withdrawals, **{role: version.number})
    ruling.releases.append((model.version, version, thresholds))
    return version, thresholds


def _clears_less(
    held: Thresholds, thresholds: Thresholds, checked: Sequence[Verdict], rows: Sequence[AnsweredRow]
) -> Iterator[str]:
    """On the same rows, where the champion can answer them. A test set's rule gives way to an audit's in any case."""
    measured, rules = {one.key: one.look.coverage for one in checked}, thresholds.rules
    for name, question in held.questions.items():
        keys: list[RuleKey] = [
            (name, rule.answer) for rule in question.rules if succession.rank(rule) == succession.TRAFFIC
        ]
        theirs = sum(measured.get(key, held.rules[key].coverage) for key in keys if key in rules)
        own = sum(clearing(rows, name, rules[key]).mean() for key in keys if key in rules)
        if own < theirs - COVERAGE_MARGIN:
            yield f"it clears {own:.0%} of {name} where the champion clears {theirs:.0%}"


def _lines(verdicts: Sequence[Verdict], thresholds: Thresholds, whose: str) -> list[str]:
    lines = []
    for one in sorted(verdicts, key=lambda one: (one.change != "withdrawn", one.change is None))[:MOST_TOLD]:
        name, side = one.key
        now = (
            thresholds.questions[name].describe_rule(one.rule) if one.change and one.rule.threshold is not None else ""
        )
        lines.append(f"{name}{whose}: {SIDE_NAMES[side]}{' '.join(filter(None, [one.sentence, now]))}")
    return lines + [f"{AUDITS}/{REPORT_FILE} has the other rules."] * (len(verdicts) > MOST_TOLD)


def _about_champion(now: Version, before: Version, challenger: Released | None) -> str:
    if now == before:
        return f"The champion stays {now.name}."
    source = (
        challenger.version
        if challenger and challenger.version.model_hash == now.model_hash != before.model_hash
        else before
    )
    return f"The champion is now {now.name}" + f", with the weights of {source.name}" * (now != source) + "."
