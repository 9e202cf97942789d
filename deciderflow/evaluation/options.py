"""Single options: the limits that params.yaml gives them, and each one's error and what it misses."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from deciderflow.core.errors import UserError
from deciderflow.core.files import Frozen
from deciderflow.core.formats.audit import Audit
from deciderflow.core.formats.evidence import Estimate
from deciderflow.core.formats.thresholds import Limits, QuestionThresholds, Rule, Tally, Thresholds, in_100, least_rows
from deciderflow.core.params import Params
from deciderflow.core.questions import Question
from deciderflow.core.text import listed, nearest, quoted
from deciderflow.data.labels import TRUTH, find_option, label_columns
from deciderflow.data.records import NONE
from deciderflow.stats.bootstrap import proportion

Labelled = tuple[str, str | None, bool]  # the answer, the label or None for a skipped one, and whether it clears
WORST_TOLD = 3  # options with no limits
KEY = "Wrong: of its answers that clear. Missed: of its true messages, those that clear as something else."
RUN_HIGH = "Only answers that might clear got labels, so the share that is missed runs high."


class OptionResult(Frozen):
    cleared: int  # labelled answers that name it and clear
    wrong: int  # among those
    labelled: int  # its true messages
    missed: int  # among those, the ones that clear as something else
    error: Estimate | None  # None, here and below: no label says
    missed_share: Estimate | None
    target_error: float | None
    max_missed: float | None
    unproven: str | None  # what goes to a person until its limits are proven, and the labels that it takes

    @classmethod
    def of(cls, tally: Tally, limits: Limits, unproven: Iterable[str] = ()) -> "OptionResult":
        return cls(
            **tally.model_dump(),
            **limits.model_dump(),
            error=proportion(tally.wrong, tally.cleared),
            missed_share=proportion(tally.missed, tally.labelled),
            unproven=" ".join(unproven) or None,
        )

    @property
    def is_limited(self) -> bool:
        return bool(self.target_error or self.max_missed)

    def describe(self) -> str:
        parts = (
            ("wrong", self.wrong, self.cleared, self.error, self.target_error),
            ("missed", self.missed, self.labelled, self.missed_share, self.max_missed),
        )
        figures = (
            f"{count:,} of {total:,} {word}, {found.percent()}" + (f", limit {100 * limit:g}%" if limit else "")
            for word, count, total, found, limit in parts
            if found
        )
        return f"{'; '.join(figures) or 'no label yet'}. {self.unproven or ''}".rstrip()


def given_limits(
    root: Path, params: Params, questions: Mapping[str, Question], only: str | None = None
) -> dict[str, dict[str, Limits]]:
    """By question and the options' names. An option may be spelt in any way that its labels may."""
    given = {id: own.options for id, own in params.evaluate.questions.items() if own.options and only in (None, id)}
    columns = label_columns(root, params.data, questions) if given else []
    spelt, found = {column.question: column.options for column in columns}, dict[str, dict[str, Limits]]()
    for id, options in given.items():
        place = f"params.yaml: evaluate.questions.{id}.options"
        if (question := questions.get(id)) is None:
            raise UserError(
                f"{place} needs a question that has the same options in every record, and {quoted(id)} is none. "
                f"Correct the id, or remove the limits. Such questions: {listed(questions) or 'none'}."
            )
        usual = TRUTH if question.type == "noul" else {question.label_of(name): name for name in question.names}
        spellings, found[id] = usual | spelt.get(id, {}), {}
        for text, limits in options.items():
            name = find_option(text, spellings) or ""
            # An older model may have other names for it.
            names = params.data.aliases.for_learnt(id, {name: limits}, question)
            if not names.keys() <= set(question.names):
                raise UserError(
                    f"{place} names {quoted(text)}, which is no option of {quoted(id)}, so its limits would protect "
                    f"nothing. The nearest is {quoted(nearest(text, spellings))}. Correct the name, or remove it."
                )
            if names.keys() & found[id].keys():
                raise UserError(f"{place} names the option {quoted(text)} twice, in two spellings. Keep one.")
            found[id] |= dict.fromkeys(names, Limits(**limits.model_dump()))
    return found


def tallied(decisions: Iterable[Labelled]) -> dict[str, Tally]:
    counts: dict[str, Counter[str]] = {}
    for (answer, label, clears), count in Counter(decisions).items():
        errors = count * (clears and answer != label)
        if clears:
            counts.setdefault(answer, Counter()).update(cleared=count, wrong=errors)
        if label not in (None, NONE):
            counts.setdefault(label, Counter()).update(labelled=count, missed=errors)
    return {option: Tally(**counts[option]) for option in sorted(counts)}


def tallies_of(rule: Rule, question: QuestionThresholds, decisions: Iterable[Labelled]) -> dict[str, Tally]:
    """Of the options that the rule has a part in. Options that differ by record get none."""
    names, limited = question.asked.names if question.asked else [], question.max_missed(rule)
    found = dict.fromkeys(limited, Tally()) | tallied(decisions)
    has_part = (name for name, tally in found.items() if rule.covers(name) or tally.missed)
    return {name: found[name] for name in [*limited, *(name for name in has_part if name in names)]}


def option_results(question: QuestionThresholds) -> dict[str, OptionResult]:
    """Under a fixed certificate, by the options as answers spell them."""
    bases = {rule.audit for rule in question.rules if rule.threshold is not None}
    parts = [rule.tallies for rule in question.rules if rule.audit in bases or not bases]
    # Rules that rest on different labels have no common count of true messages.
    tallies = _summed(parts) if len(bases) < 2 else _summed(parts, ("cleared", "wrong"))
    tallies = {name: tally for name, tally in tallies.items() if bases or name in question.limits}
    return _results(question, tallies, {name: _unproven(question, name) for name in question.limits})


def audited_options(audit: Audit, thresholds: Thresholds) -> dict[str, dict[str, OptionResult]]:
    """By question, at the audit's last check."""
    parts: dict[str, list[dict[str, Tally]]] = defaultdict(list)
    for look in audit.checks[-1].looks:
        parts[look.question] += [look.tallies] * bool(look.labels)
    return {name: _results(thresholds.questions[name], _summed(own), {}) for name, own in parts.items() if own}


def describe_options(results: Mapping[str, OptionResult]) -> list[str]:
    """Those with limits, and the worst of the others."""
    erring = [name for name, own in results.items() if not own.is_limited and (own.wrong or own.missed)]
    shown = [name for name, own in results.items() if own.is_limited] + erring[:WORST_TOLD]
    return [f"{quoted(name)}: {results[name].describe()}" for name in shown]


def worst_first(results: Mapping[str, OptionResult]) -> dict[str, OptionResult]:
    """Those with limits, and then those whose error or misses are surely the highest."""

    def rank(name: str) -> tuple[bool, float]:
        own = results[name]
        return not own.is_limited, -max((found.low for found in (own.error, own.missed_share) if found), default=0)

    return {name: results[name] for name in sorted(results, key=rank)}


def _summed(
    parts: Iterable[Mapping[str, Tally]], known: Collection[str] = ("cleared", "wrong", "labelled", "missed")
) -> dict[str, Tally]:
    """Of several rules on the same labels."""
    sums: dict[str, dict[str, int]] = defaultdict(lambda: dict.fromkeys(known, 0))
    for name, tally in (pair for part in parts for pair in part.items()):
        for count in known:
            sums[name][count] = getattr(tally, count) + sums[name][count] * (count != "labelled")
    return {name: Tally(**counts) for name, counts in sums.items()}


def _results(
    question: QuestionThresholds, tallies: Mapping[str, Tally], unproven: Mapping[str, Iterable[str]]
) -> dict[str, OptionResult]:
    spelt = question.asked.label_of if question.asked else str
    return worst_first(
        {
            spelt(name): OptionResult.of(tally, question.limits.get(name, Limits()), unproven.get(name, ()))
            for name, tally in (dict.fromkeys(question.limits, Tally()) | dict(tallies)).items()
        }
    )


def _unproven(question: QuestionThresholds, name: str) -> Iterable[str]:
    limits = question.limits[name]
    for rule in question.rules:
        if limits.target_error and rule.option == name and rule.threshold is None:
            yield (
                f"This answer goes to a person, until labels show that at most {in_100(rule.max_error)} are wrong. "
                f"That takes {least_rows(rule.max_error, question.risk):,} such answers with no error."
            )
    if limits.max_missed and not question.misses_are_proven(name):
        yield question.describe_missed(name)
