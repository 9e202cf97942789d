"""The live certificate over many streams of Banking77, with its published labels standing in for the people.

python benchmarks/live.py DATA FOLDER --streams 1000 --compared 2

Each stream starts with no certificate and 2,000 stored decisions. Then come batches of 200, and after each the people
label what is asked of them. `--compared` streams of each scenario also run through the product's store.
"""

import argparse
import math
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from live_answers import Model, models
from live_desks import RATE, TARGET, ArrayDesk, StoreDesk
from serve import mini
from traffic import most_coverage

from deciderflow.feedback.teaching import KEPT_CHECKS
from deciderflow.monitoring.live_rule import REFRESH_EVERY as BATCH

STORED, SHEET = 2000, 5
FIRST_LABELS, BATCH_LABELS = 200, 20  # that people give at most: for the stored decisions, and after a batch
CHANGE_AT = 8000
MILESTONES = (200, 400, 1000)  # labels


@dataclass(frozen=True)
class Scenario:
    name: str
    decisions: int = 20_000
    # The shares of messages whose right answer is no longer the one that the models learnt.
    changed: float = 0.0
    jump: float = 0.0
    creep: float = 0.0
    repeats: bool = False
    challengers: tuple[tuple[int, int], ...] = ()  # each one's first decision, and its rows a class
    ends_at_takeover: bool = False
    people: str = "blind"


SCENARIOS = [
    Scenario("steady", 32_000),
    Scenario("jump", 16_000, jump=0.135),
    Scenario("creep", creep=0.12),
    Scenario("repeats", repeats=True),
    Scenario("retrainings", 24_000, challengers=((6000, 15), (12_000, 20), (18_000, 25))),
    Scenario("better", 24_000, challengers=((16_000, 15),), ends_at_takeover=True),
    Scenario("worse", 16_000, challengers=((8000, 4),), ends_at_takeover=True),
    *(Scenario(f"bad-{people}", STORED, changed=0.06, people=people) for people in ("skip", "ignore", "correct")),
]


class Stream:
    def __init__(self, scenario: Scenario, answers: dict[int, Model], seed: int) -> None:
        self._answers, count, chance = answers, scenario.decisions, np.random.default_rng(seed)
        self.draws, self.is_hard = chance.random(count), chance.random(count) < 0.8
        self._messages = chance.integers(len(answers[10].wrong), size=count)
        if scenario.repeats:  # half of the traffic is one message, and every 1,000 decisions another
            again = np.repeat(self._messages[::1000], 1000)
            self._messages = np.where(chance.random(count) < 0.5, again, self._messages)
        since = np.arange(count) - CHANGE_AT
        shares = scenario.changed + (since >= 0) * (scenario.jump + scenario.creep * since / max(1, count - CHANGE_AT))
        self._changed = chance.random(count) < shares

    def model(self, rows: int) -> Model:
        own = self._answers[rows]
        return Model(own.scores[self._messages], own.wrong[self._messages] | self._changed)


@dataclass
class Story:
    """What happens at one desk. The figures count labels."""

    scenario: Scenario
    stream: Stream
    desk: ArrayDesk | StoreDesk
    model: Model
    challenger: Model | None = None
    trace: list = field(default_factory=list)
    labelled: list[int] = field(default_factory=list)
    ignored: set[int] = field(default_factory=set)
    figures: dict = field(default_factory=dict)
    sent: int = 0
    cleared: int = 0
    wrong: int = 0
    takeovers: int = 0

    def run(self) -> "Story":
        scenario, figures, waiting = self.scenario, self.figures, list(self.scenario.challengers)
        self._send(STORED)
        self._label(FIRST_LABELS)
        while self.sent < scenario.decisions and not (self.takeovers and scenario.ends_at_takeover):
            if self.sent == CHANGE_AT:
                figures["change"] = len(self.labelled), self.cleared, self.wrong, self.trace[-1].clears
            if waiting and self.sent >= waiting[0][0] and not self.challenger:
                self.challenger = self.stream.model(waiting.pop(0)[1])
                self.desk.challenge(self.challenger, self._boundary())
            self._send(BATCH)
            self._label(BATCH_LABELS)
        return self

    def _boundary(self) -> tuple[int, int, float]:
        """As a retraining keeps back the newest checks: half of them at most, and none that an earlier one taught."""
        taught = self.figures.get("taught", 0)
        newest = sorted(self.labelled)[-min(KEPT_CHECKS, len(self.labelled) // 2) :]
        self.figures["taught"] = first = max(taught, newest[0])
        return self.sent, first, RATE

    def _send(self, count: int) -> None:
        cleared = self.desk.send(count)
        self.cleared += np.count_nonzero(cleared)
        self.wrong += np.count_nonzero(cleared & self.model.wrong[self.sent : self.sent + count])
        self.sent += count
        self._look()

    def _label(self, most: int) -> None:
        people, wrong, end = self.scenario.people, self.model.wrong, len(self.labelled) + most
        while len(self.labelled) < end:
            is_quiet = self.trace[-1].clears and not self.challenger
            asked = self.desk.checks(len(self.ignored) + (most if is_quiet else SHEET))
            if not (sheet := [number for number in asked if number not in self.ignored]):
                break
            if people == "correct":  # somebody who sees the model's answer agrees with it, before the check and after
                self.desk.correct(sheet, [wrong[number - 1] for number in sheet])
            avoids = people in ("skip", "ignore")
            hard = [number for number in sheet if avoids and wrong[number - 1] and self.stream.is_hard[number - 1]]
            self.ignored.update(hard * (people == "ignore"))
            self.desk.label([number for number in sheet if number not in hard], hard * (people == "skip"))
            if people == "correct":
                self.desk.correct(sheet, [wrong[number - 1] for number in sheet])
            self.labelled += sheet
            self._look()
            if is_quiet and len(sheet) < most:
                break

    def _look(self) -> None:
        if self.challenger and self.desk.take_over():
            self.model, self.challenger, self.takeovers = self.challenger, None, self.takeovers + 1
        state, figures, labels = self.desk.state(), self.figures, len(self.labelled)
        if state.bound is not None and self.wrong > state.bound * self.cleared:
            figures["broken"] = True
        if state.clears:
            figures.setdefault("granted", labels)
        elif self.trace and self.trace[-1].clears:
            figures.setdefault("withdrawn", (labels, self.cleared, self.wrong))
            figures["gap"] = figures.get("gap") or "taught" in figures
        for milestone in MILESTONES:
            if labels >= milestone:
                figures.setdefault(milestone, state.coverage)
        self.trace.append(state)


def spread(values) -> str:
    return "{:.0f} ({:.0f})".format(*np.quantile(list(values), [0.5, 0.9], method="inverted_cdf"))


def report(scenario: Scenario, stories: list[dict], possible: float) -> None:
    def share(key) -> str:
        return f"{np.mean([bool(own.get(key)) for own in stories]):.1%}"

    bounded = [own for own in stories if own["bound"] is not None]
    lines = [f"bound broken {share('broken')}; granted {share('granted')}; withdrawn {share('withdrawn')}"]
    if bounded:
        error, bound = (np.median([own[key] for own in bounded]) for key in ("error", "bound"))
        lines.append(f"at the end, {error:.1%} of all that cleared is wrong, under a bound of {bound:.1%}")
    if scenario.name == "steady":
        lines.append(f"labels to the first grant: {spread(own.get('granted', math.inf) for own in stories)}")
        for labels in MILESTONES:
            coverage = np.median([own.get(labels, own["coverage"]) for own in stories])
            lines.append(f"at {labels:,} labels, {coverage / possible:.1%} of the possible coverage of {possible:.1%}")
    if scenario.jump:
        hit = [(own["change"], own.get("withdrawn")) for own in stories if own["change"][3]]
        waits = (end[0] - start[0] if end else math.inf for start, end in hit)
        cleared, wrong = (sum(end[part] - start[part] for start, end in hit if end) for part in (1, 2))
        lines.append(f"labels to the withdrawal: {spread(waits)}, at an error of {wrong / cleared:.1%}")
    if count := len(scenario.challengers):
        won = [own for own in stories if own["takeovers"] == count]
        extra = spread(own["extra"] / count if own["takeovers"] == count else math.inf for own in stories)
        lines.append(f"every challenger took over in {len(won) / len(stories):.1%}; a gap in {share('gap')}")
        lines += [f"extra labels for a takeover: {extra}"] * (len(won) > len(stories) / 2)
    print(scenario.name, *lines, sep="\n    ", flush=True)


def simulate(scenario: Scenario, answers: dict[int, Model], seed: int) -> Story:
    model = (stream := Stream(scenario, answers, seed)).model(10)
    return Story(scenario, stream, ArrayDesk(stream.draws, model), model).run()


def summary(story: Story) -> dict:
    last, error = story.trace[-1], story.wrong / max(1, story.cleared)
    extra = {"extra": story.desk.opened_by_challenger, "takeovers": story.takeovers}
    return story.figures | extra | {"bound": last.bound, "coverage": last.coverage, "error": error}


def compare(expected: Story, workspace, folder: Path) -> None:
    """The store must ask for the same checks, and pass through the same states."""
    stream, model = expected.stream, expected.stream.model(10)
    found = Story(expected.scenario, stream, StoreDesk(stream.draws, model, workspace, folder), model).run()
    found.desk.review.store.close()
    assert (found.labelled, found.cleared, found.takeovers) == (expected.labelled, expected.cleared, expected.takeovers)
    np.testing.assert_allclose(*(np.array(story.trace, float) for story in (found, expected)), atol=1e-9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of the public data sets")
    parser.add_argument("folder", type=Path, help="where the answers and the workspaces go")
    parser.add_argument("--streams", type=int, default=1000)
    parser.add_argument("--compared", type=int, default=1)
    parser.add_argument("--traffic", choices=["test", "spare"], default="test", help="tune on the spare training rows")
    parser.add_argument("--scenario", choices=[own.name for own in SCENARIOS], nargs="+")
    given = parser.parse_args()
    folder = given.folder.resolve()
    answers = models(given.data, folder / "answers", given.traffic)
    print("Errors, by rows a class:", ", ".join(f"{rows}: {own.wrong.mean():.1%}" for rows, own in answers.items()))
    print(f"A target of {TARGET:.0%}, with {RATE:.0%} checked. Medians, with the 90th percentile in brackets.")
    for scenario in (own for own in SCENARIOS if own.name in (given.scenario or [own.name])):
        started = time.process_time()
        stories = [summary(simulate(scenario, answers, seed)) for seed in range(given.streams)]
        report(scenario, stories, most_coverage(*answers[10]))
        if given.compared and len(scenario.challengers) < 2:
            for seed in range(given.compared):
                compare(simulate(scenario, answers, seed), mini(given.data, folder), folder / "desk")
            print(f"    the store agrees at every step of {given.compared} of them")
        print(f"    {time.process_time() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
