"""What a reader must not miss, in plain sentences, and summary.txt: the run's last lines."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from deciderflow.core.formats.calibration import Calibration
from deciderflow.core.formats.data import DataSummary
from deciderflow.core.formats.evidence import METRICS_FILE, BaselineName, Estimate, Evidence, Fragility, Result
from deciderflow.core.formats.thresholds import THRESHOLDS_FILE
from deciderflow.core.formats.training import TrainedModel, TrainedWith
from deciderflow.core.params.sections import TO_ENCODER
from deciderflow.core.text import printable, wrapped
from deciderflow.evaluation.outcomes import Case
from deciderflow.evaluation.report import Report

MOST_IN_TABLE = 64
MOST_WITH_RULES = 6
MOST_ID_CHARACTERS = 32
MOST_CHANGED = 0.1
MOST_LAYOUT_LOSS = 0.05
MOST_UNKNOWN_CLEARED = 0.1
MOST_NAMED = 5

RIVALS: dict[BaselineName, str] = {
    "encoder": "A frozen sentence encoder",
    "tfidf": "TF-IDF with logistic regression",
    "majority": "Always giving the commonest answer",
    "untuned": "The untuned base model",
}
ADVICE: dict[BaselineName, str] = {
    "encoder": f"It is far cheaper to train and to serve. To use one, {TO_ENCODER}.",
    "tfidf": "It is far cheaper to run, so consider it. To pass it, try a larger model.base, or more labelled rows.",
    "majority": "Check the labels in out/eval/disagreements.csv, then try more rows of the rare classes.",
    "untuned": "Label more rows. If it is tuned, try a lower train.lr; a decoder ships untuned with train.epochs=0.",
}
UNTESTED = (
    "This model's accuracy is unknown, since there is no test set. Nothing clears, so every answer needs a person, "
    "until blind checks certify it."
)
LEAST_LOSS = 0.0005  # less is shown as 0.0 points


def losses(results: Mapping[str, Result]) -> list[str]:
    """A sentence for each baseline that is more accurate than the model on some question."""
    sentences = []
    for baseline, advice in ADVICE.items():
        gains = sorted(_gains(results, baseline).items(), key=lambda pair: pair[1].value)
        lost = [
            f"{name} by {-100 * gain.value:.1f} points ({'significant' if gain.high < 0 else 'within chance'})"
            for name, gain in gains
            if gain.value <= -LEAST_LOSS
        ]
        if lost:
            sentences.append(f"{RIVALS[baseline]} beats this model on {_some(lost)}. {advice}")
    return sentences


def ties(results: Mapping[str, Result], pooled: Result | None) -> Iterator[str]:
    """A loss to the encoder is told by `losses`."""
    gains = _gains(results, "encoder").values()
    overall = (pooled or next(iter(results.values()))).baselines.get("encoder")
    if overall and overall.accuracy_gain.low <= 0 and all(gain.value > -LEAST_LOSS for gain in gains):
        yield f"{RIVALS['encoder']} is as accurate as this model, within chance. {ADVICE['encoder']}"


def _gains(results: Mapping[str, Result], baseline: BaselineName) -> dict[str, Estimate]:
    compared = ((name, result.baselines.get(baseline)) for name, result in results.items())
    return {name: found.accuracy_gain for name, found in compared if found}


def copies(data: DataSummary, test: Sequence[Case]) -> Iterator[str]:
    if (groups := len({case.group for case in test})) < data.rows["test"]:
        yield (
            f"The {data.rows['test']:,} test rows count as {groups:,} in the intervals and certificates, since copies "
            "of a message, or rows of one group, are one piece of evidence."
        )
    if data.repeated_test_rows:
        yield data.describe_repeats()


def stock_call_warnings(fragility: Fragility, model: TrainedModel, train: TrainedWith) -> Iterator[str]:
    """For a client that asks in another way than the model was trained."""
    layout = model.layout
    if (reordering := fragility.reordering) and reordering.changed.value > MOST_CHANGED:
        yield (
            f"Reordering the options changed {reordering.changed.value:.0%} of {reordering.decisions:,} answers. Keep "
            f"the options in their trained order{_for_any_order(model, train)}."
        )
    if (other := fragility.other_layout) and other.own_accuracy - other.accuracy.value > MOST_LAYOUT_LOSS:
        yield (
            f"In the other layout, accuracy fell from {other.own_accuracy:.0%} to {other.accuracy.value:.0%} on "
            f'{other.decisions:,} decisions. Call system_one with layout="{layout}"'
            f"{', on a Decider opened with use_graphs=False' if layout == 'schema_first' else ', its default'}."
        )


def other_warnings(fragility: Fragility, calibration: Calibration, untested: Sequence[str]) -> Iterator[str]:
    if (unknown := fragility.unknown) and unknown.cleared.value > MOST_UNKNOWN_CLEARED:
        yield (
            f"Of {unknown.decisions:,} unknown cases, whose label is no option, {unknown.cleared.value:.0%} cleared a "
            "threshold. Label such training rows (none), raise evaluate.guard_share, or train an option for them."
        )
    for kind, temperature in calibration.by_type.items():
        if temperature.source != "own":
            yield f"The temperature of {kind} questions is {temperature.describe()}. Label more rows."
    if untested:
        yield f"The test set never asks {_some(untested)}, so there is no result and no threshold for that."


def _for_any_order(model: TrainedModel, train: TrainedWith) -> str:
    """A probe ties each letter to one option, so shuffling helps only without it."""
    changes = ["model.label_rows=keep"] if model.label_rows == "probe" else []
    changes += [] if train.shuffle_options else ["train.shuffle_options=true"]
    return f", or train with {' and '.join(changes)}" if changes else ""


def _some(items: Sequence[str]) -> str:
    rest = len(items) - MOST_NAMED
    return ", ".join(items[:MOST_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")


def summary_text(report: Report) -> str:
    evidence, thresholds, copies = report.evidence, report.thresholds, report.copies
    if not evidence.questions:
        return wrapped(UNTESTED) + "\n"
    rules = thresholds.describe(MOST_WITH_RULES)
    certifies = any(question.coverage for question in thresholds.questions.values())
    # deciderflow's own calls ask as the model was trained, so the report and the card alone tell of these.
    stock_only = set(stock_call_warnings(evidence.fragility, report.training.model, report.training.train))
    warnings = [warning for warning in evidence.warnings if warning not in stock_only]

    def more(shown: int, file: str) -> list[str]:
        rest = len(thresholds.questions) - shown
        return [f"  ... and {rest:,} more in out/eval/{file}"] if rest > 0 else []

    guard = [_bullet(thresholds.describe_guard())] if thresholds.describe_guard() and certifies else []
    certified = "What the test set certified of this model (`deciderflow status` says what holds now)"
    sections = [
        [wrapped(loss) for loss in evidence.losses],
        ["Accuracy on the test set", *_table(evidence), *more(MOST_IN_TABLE, METRICS_FILE), *map(_bullet, copies)],
        [certified, *map(_bullet, rules), *more(MOST_WITH_RULES, THRESHOLDS_FILE), *guard],
        _trades(evidence),
        [wrapped(evidence.retention.describe())] if evidence.retention else [],
        ["Warnings", *map(_bullet, warnings)] if warnings else [],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _table(evidence: Evidence) -> list[str]:
    rows = [["question", "n", "this model (95% interval)", *evidence.baseline_titles.values(), "ECE"]]
    rows += [
        _row(name, result, evidence.baseline_titles)
        for name, result in islice(evidence.questions.items(), MOST_IN_TABLE)
    ]
    rows += [_row("(all)", evidence.pooled, evidence.baseline_titles)] if evidence.pooled else []
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join(["", name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows]


def _trades(evidence: Evidence) -> list[str]:
    lines = [
        _bullet(f"{name}: " + ", ".join(f"{trade.error.value:.1%} at {trade.coverage:.0%}" for trade in trades))
        for name, trades in islice(evidence.trades.items(), MOST_WITH_RULES)
    ]
    return ["Estimated error among the most confident share of the answers (NOT certified)", *lines] if lines else []


def _row(name: str, result: Result, baselines: Iterable[BaselineName]) -> list[str]:
    found = result.baselines
    return [
        printable(name)[:MOST_ID_CHARACTERS],
        f"{result.n:,}",
        result.calibrated["accuracy"].percent(),
        *(f"{found[rival].accuracy.value:.1%}" if rival in found else "-" for rival in baselines),
        f"{result.calibrated['ece'].value:.3f}",
    ]


def _bullet(text: str) -> str:
    return wrapped(text, "  - ")
