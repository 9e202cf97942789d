"""Audits, drift, suggestions and suspect labels, with Banking77's published labels standing in for a person.

python benchmarks/traffic.py DATA FOLDER --part audits guarantee drift suggestions suspects
"""

import argparse
import random
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from encoder import banking
from huggingface_hub import HfApi

from deciderflow.core.formats.audit import AnsweredRow
from deciderflow.core.formats.base_model import Base
from deciderflow.core.formats.thresholds import QuestionThresholds, Rule, Thresholds
from deciderflow.core.params.defaults import LARGE_BASE
from deciderflow.core.questions import Question
from deciderflow.core.workspace import Workspace
from deciderflow.data.records import Decision, Record
from deciderflow.evaluation.listings import suspect_labels
from deciderflow.evaluation.outcomes import Scored, cases_of
from deciderflow.feedback.suggestions import most_useful
from deciderflow.feedback.traffic import answered_rows
from deciderflow.models.encoder.fitting import fit_heads
from deciderflow.models.encoder.scoring import EncoderScorer
from deciderflow.models.sentences.embedder import base_embedder
from deciderflow.models.sentences.guard import Guard
from deciderflow.monitoring.certificate import ThresholdTest, confidences
from deciderflow.monitoring.drift import signals
from deciderflow.monitoring.planning import discounts, plan_draw
from deciderflow.stats.shifts import out_of_scope_share

TARGET = RISK = 0.05


@dataclass
class Traffic:
    rows: list[AnsweredRow]
    labels: np.ndarray
    question: Question
    guard: Guard

    def __post_init__(self) -> None:
        answers, references = [row.answers["q"] for row in self.rows], self.guard.references
        self.wrong, self.known = self.labels != [name for name, _ in answers], np.isin(self.labels, self.question.names)
        self.share = out_of_scope_share([row.familiarity for row in self.rows], references.usual)
        self.plain = confidences(answers, "any", {})
        self.confidence = confidences(answers, "any", discounts(self.rows, "q", self.question, references))

    def skewed(self, spread: float, seed: int, *, out_of_scope: bool) -> "Traffic":
        """Drawn again, with log-normal frequencies for the classes."""
        generator, (classes, places) = np.random.default_rng(seed), np.unique(self.labels, return_inverse=True)
        weights = generator.lognormal(0, spread, len(classes))[places] * (self.known | out_of_scope)
        drawn = generator.choice(len(weights), len(weights), p=weights / weights.sum())
        return Traffic([self.rows[place] for place in drawn], self.labels[drawn], self.question, self.guard)


class Bench:
    def __init__(self, data: Path, folder: Path, name: str = LARGE_BASE) -> None:
        self.train, self.test = banking(data)
        self.classes = sorted({row["category"] for row in self.train})
        base = Base(name=name, is_folder=False, revision=HfApi().model_info(name).sha, decider_config=None)
        folder.mkdir(parents=True, exist_ok=True)
        self.embedder = base_embedder(Workspace(folder), base, 1536, "cpu")
        self.traffic = cache(self._traffic)

    def few(self, count: int, seed: int, classes=None):
        by_class = defaultdict(list)
        for row in random.Random(seed).sample(self.train, len(self.train)):
            by_class[row["category"]].append(row)
        return [row for name in classes or self.classes for row in by_class[name][:count]]

    def fit(self, rows):
        question = Question(type="choice", instructions="Which?", criteria=sorted({row["category"] for row in rows}))
        records = [
            Record(row["text"], [Decision("q", question, row["category"])], line=n) for n, row in enumerate(rows)
        ]
        fitted = fit_heads(self.embedder, {"q": question}, records, held_out=len(records))
        scorer = EncoderScorer(self.embedder, fitted.heads, {}, Guard(self.embedder, fitted.references))
        return scorer, {"q": question}, Scored(cases_of(records), fitted.held_out, [1] * len(records))

    def _traffic(self, seed: int) -> Traffic:
        """A model from 10 rows of 66 classes, and the test file's 77 as its traffic."""
        scorer, questions, _ = self.fit(self.few(10, seed, random.Random(seed).sample(self.classes, 66)))
        rows = list(answered_rows(scorer, questions, scorer.guard.floor(0.05), (row["text"] for row in self.test)))
        return Traffic(rows, np.array([row["category"] for row in self.test]), questions["q"], scorer.guard)


def audited(traffic, confidence, wrong, batches, generator, skips=None):
    """The threshold after each look. A labeller leaves the rows in `skips` empty."""
    order, discounted = generator.permutation(len(wrong)), not np.array_equal(confidence, traffic.plain)
    confidence, wrong, labelled = confidence[order], wrong[order], np.zeros(len(wrong), bool)
    unlabelled = ThresholdTest(confidence, labelled, labelled, TARGET, RISK, traffic.share, discounted)
    (steps,), wanted, _ = plan_draw([unlabelled], [[]], [labelled], sum(batches))
    for done in np.cumsum(batches):
        labelled[wanted[:done]] = True if skips is None else ~skips[order][wanted[:done]]
        yield ThresholdTest(confidence, labelled, wrong & labelled, TARGET, RISK).certified(steps) or 2


def most_coverage(confidence, wrong) -> float:
    order = np.argsort(-confidence)[: np.count_nonzero(confidence)]
    allowed = np.cumsum(wrong[order]) <= TARGET * np.arange(1, len(order) + 1)
    return (np.flatnonzero(allowed).max(initial=-1) + 1) / len(wrong)


def coverage(title: str, traffics: list[Traffic], labels: int) -> None:
    """The most is that of the better order, with the discounts or without."""
    generator, found = np.random.default_rng(0), []
    for traffic in traffics:
        most = max(most_coverage(order, traffic.wrong) for order in (traffic.confidence, traffic.plain))
        for _ in range(30):
            covered = [
                (order >= next(audited(traffic, order, traffic.wrong, [labels], generator))).mean()
                for order in (traffic.confidence, traffic.plain)
            ]
            found.append((*covered, most))
    covered, plain, most = np.array(found).T
    print(
        f"{title}, {labels} labels: median coverage {np.median(covered):.1%} of a most of {np.median(most):.1%}, "
        f"median share of the most {np.median(covered / most):.1%}, nothing in {(covered == 0).mean():.0%}; "
        f"median coverage with no discounts {np.median(plain):.1%}",
        flush=True,
    )


def audits(bench: Bench) -> None:
    """The test file has 40 rows of every class, which real traffic would not, so it is also skewed."""
    traffics = list(map(bench.traffic, range(20)))
    for labels in (100, 200, 400):
        coverage("As published", traffics, labels)
    for title, spread, out_of_scope in (
        ("Skewed", 0.4, True),
        ("Much skewed", 1, True),
        ("With none out of scope", 1, False),
    ):
        coverage(
            title,
            [traffic.skewed(spread, seed, out_of_scope=out_of_scope) for seed, traffic in enumerate(traffics)],
            200,
        )


def guarantee(bench: Bench) -> None:
    """Also on traffic made to err a little too often at every threshold, where an audit is likeliest to be misled."""
    generator = np.random.default_rng(1)
    for title in ("as published", "skipping the hard rows", "5.2% wrong throughout"):
        broken = 0
        for number in range(1000):
            traffic = bench.traffic(number % 5)
            confidence, wrong = traffic.confidence, traffic.wrong
            if "throughout" in title:
                wrong = np.argsort(np.argsort(-confidence)) % 19 == 0
            skips = (generator.random(len(wrong)) < np.where(wrong, 0.7, 0.005)) if "skipping" in title else None
            cleared = (
                confidence >= threshold
                for threshold in audited(traffic, confidence, wrong, [20] * 20, generator, skips)
            )
            broken += any(wrong[rows].sum() > TARGET * rows.sum() for rows in cleared)
        print(f"{title}: the target is broken in {broken} of 1,000 audits", flush=True)


def drift(bench: Bench) -> None:
    """The reference is 2,000 rows of the known classes, drawn afresh each time."""
    generator = np.random.default_rng(2)
    figures = {
        "max_error": TARGET,
        "coverage": 0,
        "cleared": 0,
        "errors": 0,
        "missed": None,
        "least_rows": 0,
        "rows_needed": None,
    }
    rule = Rule(answer="any", field="x_p_max", comparison=">=", threshold=0.8, **figures)
    question = QuestionThresholds(
        asked=None, target_error=TARGET, confidence=0.95, test_rows=0, labelled_rows=0, rules=[rule]
    )
    for size, out_of_scope, times in ((1000, 0, 500), (100_000, 0, 100), (1000, 150, 500)):
        alarms = 0
        for number in range(times):
            traffic = bench.traffic(number % 5)
            rows, known, guard = traffic.rows, traffic.known, traffic.guard
            thresholds = Thresholds(precision="", min_familiarity=guard.floor(0.05), questions={"q": question})
            parts = ((known, 2000), (known, size - out_of_scope), (~known, out_of_scope))
            reference, usual, odd = (
                [rows[place] for place in generator.choice(np.flatnonzero(pool), count)] for pool, count in parts
            )
            alarms += any(signal.drifted for signal in signals(reference, usual + odd, thresholds))
        print(f"{size:,} rows with {out_of_scope} of unseen classes: {alarms} alarms in {times}", flush=True)


def suggestions(bench: Bench) -> None:
    """In rounds of 250 labels, with the point of 90% interpolated."""
    by_text = {row["text"]: row for row in bench.train}
    for way in ("suggest", "random"):
        needed = []
        for seed in range(3):
            rows, sizes, accuracies = bench.few(3, seed), [], []
            while not accuracies or accuracies[-1] < 0.9:
                scorer, questions, _ = bench.fit(rows)
                answers = answered_rows(scorer, questions, None, (row["text"] for row in bench.test))
                sizes.append(len(rows))
                accuracies.append(
                    np.mean(
                        [
                            found.answers["q"][0] == row["category"]
                            for found, row in zip(answers, bench.test, strict=True)
                        ]
                    )
                )
                pool = [Record(text, []) for text in sorted(by_text.keys() - {row["text"] for row in rows})]
                chosen = (
                    most_useful(scorer, questions, pool, 250)
                    if way == "suggest"
                    else random.Random(seed).sample(pool, 250)
                )
                rows = [*rows, *(by_text[record.state] for record in chosen)]
            needed.append(round(np.interp(0.9, accuracies[-2:], sizes[-2:])))
        print(f"{way}: 90% from {needed} labels in all, of which the first 231 are random", flush=True)


def suspects(bench: Bench) -> None:
    for seed in range(3):
        rows, chance = bench.few(30, seed), random.Random(seed)
        flipped = set(chance.sample(range(len(rows)), len(rows) // 20))
        for line in flipped:
            rows[line] = rows[line] | {
                "category": chance.choice([name for name in bench.classes if name != rows[line]["category"]])
            }
        top = suspect_labels(bench.fit(rows)[2])[: len(flipped)]
        share = np.mean([suspect.line in flipped for suspect in top])
        print(f"{share:.1%} of the top {len(flipped)} suspects are flipped", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (audits, guarantee, drift, suggestions, suspects)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of the public data sets")
    parser.add_argument("folder", type=Path, help="where the vectors are kept")
    parser.add_argument("--part", choices=parts, nargs="+", default=list(parts))
    arguments = parser.parse_args()
    bench = Bench(arguments.data, arguments.folder.resolve())
    for name in arguments.part:
        parts[name](bench)


if __name__ == "__main__":
    main()
