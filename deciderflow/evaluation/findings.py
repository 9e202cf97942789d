"""What a reader must not miss, in plain sentences."""

from collections.abc import Iterator, Mapping, Sequence

from deciderflow.core.formats.calibration import Calibration
from deciderflow.core.formats.data import DataSummary
from deciderflow.core.formats.evidence import BaselineName, Fragility, Result
from deciderflow.core.formats.training import TrainedModel, TrainedWith
from deciderflow.core.params.training import TO_ENCODER
from deciderflow.evaluation.outcomes import Case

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
LEAST_LOSS = 0.0005  # less is shown as 0.0 points


def losses(results: Mapping[str, Result]) -> list[str]:
    """A sentence for each baseline that is more accurate than the model on some question."""
    sentences = []
    for baseline, advice in ADVICE.items():
        compared = {name: each.baselines[baseline] for name, each in results.items() if baseline in each.baselines}
        gains = sorted(((each.accuracy_gain, name) for name, each in compared.items()), key=lambda pair: pair[0].value)
        lost = [
            f"{name} by {-100 * gain.value:.1f} points ({'significant' if gain.high < 0 else 'within chance'})"
            for gain, name in gains
            if gain.value <= -LEAST_LOSS
        ]
        if lost:
            sentences.append(f"{RIVALS[baseline]} beats this model on {_some(lost)}. {advice}")
    return sentences


def ties(results: Mapping[str, Result], pooled: Result | None) -> Iterator[str]:
    """A loss to the encoder is told by `losses`."""
    gains = [each.baselines["encoder"].accuracy_gain for each in results.values() if "encoder" in each.baselines]
    overall = (pooled or next(iter(results.values()))).baselines.get("encoder")
    if overall and overall.accuracy_gain.low <= 0 and all(each.value > -LEAST_LOSS for each in gains):
        yield f"{RIVALS['encoder']} is as accurate as this model, within chance. {ADVICE['encoder']}"


def copies(data: DataSummary, test: Sequence[Case]) -> Iterator[str]:
    if (groups := len({case.group for case in test})) < data.rows["test"]:
        yield (
            f"The {data.rows['test']:,} test rows count as {groups:,} in the intervals and certificates, since copies "
            "of a message, or rows of one group, are one piece of evidence."
        )
    if data.repeated_test_rows:
        yield data.describe_repeats()


def warnings(
    fragility: Fragility, calibration: Calibration, model: TrainedModel, train: TrainedWith, untested: Sequence[str]
) -> Iterator[str]:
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
