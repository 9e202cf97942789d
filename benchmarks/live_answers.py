"""The answers of encoders from more and fewer rows of Banking77, computed once for benchmarks/live.py."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from traffic import Bench

from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.core.params.defaults import SMALL_BASE
from deciderflow.core.params.sections import EvaluateParams
from deciderflow.models.answers import answer_all
from deciderflow.stats.temperature import fit_temperature

ROWS_A_CLASS = (4, 10, 15, 20, 25)
SPARE_ROWS = 2000


class Model(NamedTuple):
    """For each message of the traffic."""

    scores: np.ndarray  # the largest probability, or 0 where the guard holds the answer back
    wrong: np.ndarray


def models(data: Path, folder: Path, traffic: str) -> dict[int, Model]:
    """By their rows a class. `traffic` is `test`, or `spare` for rows of the training file that none has learnt."""
    if not (file := folder / "answers.npz").exists():
        np.savez(file, **_answer(data, folder))
    with np.load(file) as found:
        return {rows: Model(*(found[f"{traffic}/{rows}/{part}"] for part in Model._fields)) for rows in ROWS_A_CLASS}


def _answer(data: Path, folder: Path) -> dict[str, np.ndarray]:
    bench, found = Bench(data, folder, SMALL_BASE), {}
    learnt = {row["text"] for row in bench.few(max(ROWS_A_CLASS), 0)}
    spare = [row for row in bench.train if row["text"] not in learnt][:SPARE_ROWS]
    for count in ROWS_A_CLASS:
        scorer, questions, held_out = bench.fit(rows := bench.few(count, 0))
        truths = ([float(name == row["category"]) for name in questions["q"].names] for row in rows)
        scorer.config = {"temperature": fit_temperature(zip(held_out.logits, truths, strict=True))}
        guard = Thresholds(min_familiarity=scorer.guard.floor(EvaluateParams().guard_share), precision="", questions={})
        for name, traffic in (("test", bench.test), ("spare", spare)):
            answers = [own["q"] for own in answer_all(scorer, guard, ((row["text"], questions) for row in traffic))]
            found[f"{name}/{count}/scores"] = np.array([own.probability * (not own.unfamiliar) for own in answers])
            found[f"{name}/{count}/wrong"] = np.array([own.answer for own in answers]) != [
                row["category"] for row in traffic
            ]
    return found
