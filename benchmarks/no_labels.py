"""Banking77 from no labels, and from a language model's. The published labels stand in for the people.

python benchmarks/no_labels.py DATA FOLDER --part teacher people wrong-option

Each model is fitted, calibrated and asked for rows by the functions that `run` and `suggest` call.
"""

import argparse
import random
from pathlib import Path

import numpy as np
from live import Scenario, Story, Stream
from live_answers import Model
from live_desks import TARGET, ArrayDesk
from replay import recorded
from traffic import Bench

from deciderflow.core.params.defaults import SMALL_BASE
from deciderflow.core.params.sections import CalibrateParams, EvaluateParams
from deciderflow.core.questions import Question
from deciderflow.core.text import state_key
from deciderflow.data.records import Decision, Record
from deciderflow.evaluation.calibration import calibrate
from deciderflow.feedback.suggestions import for_people
from deciderflow.models.encoder.fitting import fit_heads
from deciderflow.models.encoder.scoring import EncoderScorer
from deciderflow.models.sentences.guard import Guard
from deciderflow.stats.betting import Scores

POOL = 2000


class Team:
    """With a pool of rows, of which the teacher has answered those that have a `teacher`."""

    def __init__(self, bench: Bench, pool: list[dict]) -> None:
        self._embedder = bench.embedder
        self._question = Question(type="choice", instructions="Which category fits best?", criteria=bench.classes)
        self._pool, self.labelled = {state_key(row["text"]): row for row in pool}, []
        self._fit()

    def label(self, count: int) -> None:
        """People label the rows that `suggest` chooses, and the model is retrained."""
        pool = (Record(row["text"], []) for row in self._pool.values())
        for record in for_people(self._scorer, {"q": self._question}, pool, self._taught, count):
            self.labelled.append(self._record(self._pool.pop(state_key(record.state)), "category"))
        self._fit()

    def answers(self, rows: list[dict]) -> Model:
        found = np.array(list(self._scorer.probabilities((row["text"], self._question) for row in rows)))
        floor = self._scorer.guard.floor(EvaluateParams().guard_share)
        familiar = self._scorer.familiar([(row["text"], "q") for row in rows], floor) if floor else True
        wrong = np.array(self._question.names)[found.argmax(1)] != [row["category"] for row in rows]
        return Model(found.max(1) * familiar, wrong)

    def describe(self, rows: list[dict]) -> str:
        scores, wrong = self.answers(rows)
        sure = scores >= Scores(scores).threshold(TARGET)
        rule = f"its widest live rule takes {sure.mean():.0%}, and errs {wrong[sure].mean():.1%}"
        return f"{1 - wrong.mean():.1%} right; {rule}"

    def _record(self, row: dict, source: str) -> Record:
        return Record(row["text"], [Decision("q", self._question, row[source])] if source in row else [])

    def _fit(self) -> None:
        pool = {key: self._record(row, "teacher") for key, row in self._pool.items()}
        self._taught, people = {key: record for key, record in pool.items() if record.decisions}, self.labelled
        ordered = sorted(pool.values(), key=lambda record: not record.decisions)
        fitted = fit_heads(self._embedder, {"q": self._question}, people, held_out=len(people), unlabelled=ordered)
        decisions = [record.decisions[0] for record in people]
        config = {"temperature": calibrate(decisions, fitted.held_out, [], CalibrateParams().min_decisions).pooled}
        self._scorer = EncoderScorer(self._embedder, fitted.heads, config, Guard(self._embedder, fitted.references))


def split(data: Path, draw: int) -> tuple[list[dict], list[dict]]:
    rows = random.Random(draw).sample(rows := recorded(data), len(rows))
    return rows[:POOL], rows[POOL:]


def teacher(bench: Bench, data: Path) -> None:
    for draw in range(3):
        pool, test = split(data, draw)
        print(f"Draw {draw}: the teacher has {np.mean([row['teacher'] == row['category'] for row in test]):.1%}")
        untaught = [{"text": row["text"]} for row in pool]
        print("  the names and the pool:", Team(bench, untaught).describe(test))
        print("  the teacher's labels:", (team := Team(bench, pool)).describe(test))
        team.label(200)
        print("  and 200 by people:", team.describe(test), flush=True)


def people(bench: Bench, _: Path) -> None:
    print("0 labels:", (team := Team(bench, bench.train)).describe(bench.test))
    while len(team.labelled) < 700:
        team.label(100)
        print(f"{len(team.labelled)} labels:", team.describe(bench.test), flush=True)


def wrong_option(bench: Bench, data: Path, streams: int = 100) -> None:
    """The teacher gives one option's every message to another. People then check the student on live traffic."""
    pool, test = split(data, 0)
    pool = [row | {"teacher": "exchange_rate"} if row["category"] == "age_limit" else row for row in pool]
    (team := Team(bench, pool)).label(200)
    for name, model in (("the teacher alone", Team(bench, pool)), ("and 200 labels", team)):
        answers, is_option = model.answers(test), np.array([row["category"] == "age_limit" for row in test])
        for share in (0.02, 0.1):
            chances = np.where(is_option, share / is_option.sum(), (1 - share) / (~is_option).sum())
            drawn = np.random.default_rng(0).choice(len(test), 50_000, p=chances)
            traffic, scenario, stories = Model(*(part[drawn] for part in answers)), Scenario("teacher", 10_000), []
            for seed in range(streams):
                stream = Stream(scenario, {10: traffic}, seed)
                stories.append(Story(scenario, stream, ArrayDesk(stream.draws, own := stream.model(10)), own).run())
            errors = [story.wrong / story.cleared for story in stories if story.cleared]
            print(
                f"{name}, erring {answers.wrong[is_option].mean():.0%} on an option with {share:.0%} of the traffic: "
                f"{len(errors)} of {streams} streams cleared any, and erred {max(errors, default=0):.1%} at worst. "
                f"{sum(error > TARGET for error in errors)} erred over "
                f"the target, and {sum('broken' in story.figures for story in stories)} broke the bound",
                flush=True,
            )


PARTS = {"teacher": teacher, "people": people, "wrong-option": wrong_option}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--part", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--base", default=SMALL_BASE)
    given = parser.parse_args()
    made = Bench(given.data, given.folder, given.base)
    for part in given.part:
        PARTS[part](made, given.data)
