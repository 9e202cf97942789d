"""What the review store costs: a server's requests a second, and `status` and the next check among a million decisions.

python benchmarks/store.py DATA FOLDER --postgres postgresql://USER@HOST --part rate million

The server at --postgres gets a database for each measurement, which is dropped afterwards.
"""

import argparse
import os
import random
import statistics
import tempfile
import time
import tracemalloc
import uuid
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import patch

import psutil
import psycopg
from encoder import banking
from serve import mini, send, server
from sqlalchemy import text

from deciderflow.core.workspace import STORE_VARIABLE, Workspace
from deciderflow.feedback.decisions import Case
from deciderflow.models.answers import Answer
from deciderflow.monitoring.live import Review
from deciderflow.monitoring.live_rule import POOL
from deciderflow.monitoring.status import review_status

QUESTION, OPTION = "category", "card_arrival"
ROUNDS, REQUESTS = 3, {32: 1000, 1: 200}  # by the number of clients
STORED, REPEATS = 1_000_000, 30
# Every twentieth was checked, and found right.
FILL = [
    """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < :count)
    INSERT INTO decisions (number, id, time, record, version, answers, draw)
    SELECT i, 'old-' || i, :now - 1e-3 * (:count - i), '"I ordered a card two weeks ago. Where is it? ' || i || '"',
    'v2', '{"category":["card_arrival",0.99,true]}', (i % 20) / 20.0 + 0.01 FROM n""",
    """INSERT INTO checks (number, decision, question, time, open, label, ledger, answer, target)
    SELECT number / 20, number, 'category', time, false, 'card_arrival', 1, 'card_arrival', 0.05
    FROM decisions WHERE number % 20 = 0""",
    """INSERT INTO labels (decision, question, number, label, author, time, blind)
    SELECT decision, question, number, label, 'Ann', time, true FROM checks""",
    """INSERT INTO bets (account, place, "check", answer, wrong) SELECT 1, number, number, answer, false FROM checks""",
    """INSERT INTO ledgers (question, rate, confidence, since, cleared, allowed, log_wealth)
    VALUES ('category', 0.05, 0.95, :now, :count, 0.05 * :count, 0.0247 * :count / 20)""",
    "UPDATE accounts SET placed = :count / 20, counted = :count / 20, scored = :count, wealth = 50",
    "UPDATE counters SET decisions = :count, labels = :count / 20, checks = :count / 20",
]


@contextmanager
def new_store(postgres: str | None, folder: Path):
    """Its URL."""
    if postgres is None:
        with tempfile.TemporaryDirectory(dir=folder) as own:
            yield f"sqlite:///{own}/review.db"
        return
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {(name := f'benchmark_{uuid.uuid4().hex}')}")
        try:
            yield f"{postgres}/{name}"
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


def rate(workspace: Workspace, url: str, texts: list[str]) -> None:
    """The two servers take turns."""
    line, root = ["deciderflow", "serve"], workspace.root
    with (
        server(root, *line, "--port") as plain,
        server(root, *line, "--review", "--port", **{STORE_VARIABLE: url}) as reviewing,
    ):
        for clients, count in REQUESTS.items():
            found = [
                [_load(*own[:2], texts[start : start + count], clients) for own in (plain, reviewing)]
                for start in range(0, ROUNDS * count, count)
            ]
            (rate, seconds), (own_rate, own_seconds) = (
                map(statistics.median, zip(*side, strict=True)) for side in zip(*found, strict=True)
            )
            print(
                f"  {clients} at once: {own_rate:.0f} requests a second against {rate:.0f}, or {own_rate / rate:.0%}; "
                f"{1000 * own_seconds:.2f} ms of the server's CPU each against {1000 * seconds:.2f}",
                flush=True,
            )
    with closing((review := _review(workspace, url)).store):
        assert review_status(review).questions[QUESTION].cleared > ROUNDS * sum(REQUESTS.values()) / 3


def _load(port: int, process: psutil.Process, texts: list[str], clients: int) -> tuple[float, float]:
    before, rate = sum(process.cpu_times()[:2]), send(port, texts, clients)[0]
    return rate, (sum(process.cpu_times()[:2]) - before) / len(texts)


def million(workspace: Workspace, url: str, _: list[str]) -> None:
    with closing((review := _review(workspace, url)).store):
        empty = _measure("empty", review)
        with review.store.writing() as connection:
            for statement in FILL:
                connection.execute(text(statement), {"count": STORED - POOL, "now": time.time()})
        for start in range(0, POOL, 1000):  # the newest come as any do
            cases = [Case(f"new-{start + place}", "Where is it?", "Where is it?") for place in range(1000)]
            answers = [{QUESTION: Answer(OPTION, 1 - 0.3 * random.random() ** 2, False, {})} for _ in cases]
            review.decide(review.roles.champion.version, cases, answers)
        _measure("a million, certified", review, empty)
        _label(review, review.checks(1000))
        with review.store.writing() as connection:  # each next check must then be found among the stored decisions
            sunk = "granted = false, clears = false, was_withdrawn = true, wealth = 0.01"
            connection.execute(text(f"UPDATE accounts SET {sunk}"))
        _measure("a million, not certified", review, empty)


def _measure(title: str, review: Review, empty: dict[str, float] | None = None) -> dict[str, float]:
    calls = {"status": lambda: review_status(review) and [], "the next check": lambda: review.checks(1)}
    medians, parts = {}, []
    for name, call in calls.items():
        seconds = []
        for _ in range(REPEATS):
            started, checks = time.perf_counter(), call()
            seconds.append(time.perf_counter() - started)
            assert checks or not empty or name == "status"
            _label(review, checks)
        tracemalloc.start()
        checks, peak = call(), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        _label(review, checks)
        medians[name] = statistics.median(seconds)
        times = f"{medians[name] / empty[name]:.1f} times, " if empty else ""
        parts.append(f"{name} {1000 * medians[name]:.1f} ms ({times}a peak of {peak / 1e6:.2f} MB)")
    print(f"  {title}: {'; '.join(parts)}", flush=True)
    return medians


def _label(review: Review, checks: list) -> None:
    assert not review.label({"id": check.id, "answers": {QUESTION: OPTION}, "blind": True} for check in checks).errors


def _review(workspace: Workspace, url: str) -> Review:
    with patch.dict(os.environ, {STORE_VARIABLE: url}):
        return Review(workspace)


def main() -> None:
    parts = {part.__name__: part for part in (rate, million)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of the public data sets")
    parser.add_argument("folder", type=Path, help="where the workspace goes")
    parser.add_argument("--postgres", help="a server's URL, with no database")
    parser.add_argument("--part", choices=parts, nargs="+", default=list(parts))
    given = parser.parse_args()
    workspace = mini(given.data, folder := given.folder.resolve())
    texts = [row["text"] for row in banking(given.data)[1]]
    for name in given.part:
        for postgres in dict.fromkeys([None, given.postgres]):
            print(f"{name}, on {'PostgreSQL' if postgres else 'SQLite'}", flush=True)
            with new_store(postgres, folder) as url:
                parts[name](workspace, url, texts)


if __name__ == "__main__":
    main()
