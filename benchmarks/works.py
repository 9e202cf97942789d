"""The speed benchmark's work, from the public data sets and the sample."""

import csv
import random
from dataclasses import dataclass, replace
from pathlib import Path

from ruamel.yaml import YAML

from deciderflow.core.questions import Layout, Question
from deciderflow.data.records import Decision, Record

ROOT = Path(__file__).parents[1]
MOODS = {"-1": "negative", "0": "no impact", "1": "positive", "2": "mixed"}
POEM_DIALECT = {"fieldnames": ["id", "verse", "label"], "delimiter": "\t", "quoting": csv.QUOTE_NONE}


@dataclass(frozen=True)
class Work:
    records: list[Record]
    layout: Layout
    batch_size: int
    scoring: bool = False

    def resized(self, batch_size: int | None) -> "Work":
        return replace(self, batch_size=batch_size or self.batch_size)


def shuffled_rows(path: Path, **dialect) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as stream:
        rows = list(csv.DictReader(stream, **dialect))
    return random.Random(0).sample(rows, len(rows))


def banking(data: Path) -> Work:
    rows = shuffled_rows(data / "banking77" / "train.csv")
    question = Question(type="choice", instructions="What is it about?", criteria=sorted({r["category"] for r in rows}))
    return Work(
        [Record(row["text"], [Decision("intent", question, row["category"])]) for row in rows], "schema_first", 64
    )


def medical(data: Path) -> Work:
    questions = {
        row["condition_label"]: Question(type="noul", instructions=f"Is this about {row['condition_name']}?")
        for row in shuffled_rows(data / "medical_abstracts" / "medical_tc_labels.csv")
    }
    records = [
        Record(
            row["medical_abstract"],
            [Decision(key, asked, str(key == row["condition_label"]).lower()) for key, asked in questions.items()],
        )
        for row in shuffled_rows(data / "medical_abstracts" / "medical_tc_test.csv")
    ]
    return Work(records, "state_first", 8)


def poems(data: Path) -> Work:
    question = Question(type="choice", instructions="What is the sentiment?", criteria=list(MOODS.values()))
    rows = shuffled_rows(data / "poem_sentiment" / "train.tsv", **POEM_DIALECT)
    return Work(
        [Record(row["verse"], [Decision("mood", question, MOODS[row["label"]])]) for row in rows], "state_first", 32
    )


def sample(_: Path | None) -> Work:
    """The tickets that come with deciderflow, so it needs no DATA."""
    params = YAML(typ="safe").load(ROOT / "params.yaml")["data"]
    questions = {name: Question(**fields) for name, fields in params["questions"].items()}
    rows = shuffled_rows(ROOT / params["train"])
    questions["team"] = Question(**params["questions"]["team"], criteria=sorted({row["team"] for row in rows}))
    truth = {"yes": "true", "no": "false", "low": "0", "medium": "1", "high": "2"}
    records = [
        Record(row["text"], [Decision(key, asked, truth.get(row[key], row[key])) for key, asked in questions.items()])
        for row in rows
    ]
    return Work(records, "state_first", 16)


WORKS = {
    "sample": sample,
    "banking": banking,
    "medical": medical,
    "poems": poems,
    "scoring": lambda data: replace(banking(data), scoring=True, batch_size=128),
}
