"""A helpdesk's first weeks, through `up` and `serve --review`, with Banking77's published labels as the people.

python benchmarks/story.py DATA FOLDER --chart docs/story.png

The first model has 10 rows of each class but eleven, whose messages start to come after a while. People label every
check, and a share of what does not clear. Once both commands have started, the script only sends HTTP.
"""

import argparse
import json
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
from accuracy import Rows, write_rows
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from rivals import MINI
from ruamel.yaml import YAML
from works import shuffled_rows

from deciderflow.api import Workspace
from deciderflow.core.dvc import create_workspace
from deciderflow.flows.services import free_port

LATE_CLASSES, ROWS_A_CLASS, TEST_ROWS = 11, 10, 50  # so small a test set certifies nothing
TARGET, CHECK_RATE, RETRAIN_AFTER = 0.05, 0.05, 1000
BEFORE, BATCH, CHECKS_A_BATCH, TAUGHT_SHARE = 2000, 100, 20, 0.5
WINDOW = 8  # batches, in the chart


def first_model(folder: Path, rows: Rows, late: set[str]) -> Rows:
    """Returns the rows that it has not seen."""
    seen, train, test, rest = Counter(), [], [], []
    for row in rows:
        seen[name := row["category"]] += 1
        if name in late:
            rest.append(row)
        else:
            (train if seen[name] <= ROWS_A_CLASS else test if len(test) < TEST_ROWS else rest).append(row)
    folder.mkdir(parents=True)
    create_workspace(folder)
    write_rows(folder / "data" / "train.csv", train)
    write_rows(folder / "data" / "test.csv", test)
    question = {"type": "choice", "instructions": "What is it about?", "criteria": sorted(seen)}
    params = {
        "data": {"train": "data/train.csv", "test": "data/test.csv", "state": "text"},
        "model": {"kind": "encoder", "base": MINI},
        "evaluate": {"target_error": TARGET},
        "live": {"check_rate": CHECK_RATE, "retrain_after": RETRAIN_AFTER},
    }
    params["data"]["questions"] = {"category": question}
    YAML().dump(params, folder / "params.yaml")
    Workspace(folder).run()
    return rest


@contextmanager
def started(folder: Path, line: str, url: str, probe: str) -> Iterator[httpx.Client]:
    command = [Path(sys.executable).with_name("deciderflow"), *line.split()]
    with (
        (folder / f"{command[1]}.log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process,
        httpx.Client(base_url=url, trust_env=False, timeout=120) as client,
    ):
        try:
            while process.poll() is None:
                with suppress(httpx.HTTPError):
                    client.get(probe).raise_for_status()
                    break
                time.sleep(1)
            yield client
        finally:
            process.terminate()


class People:
    def __init__(self, server: httpx.Client) -> None:
        self._server, self._chance = server, random.Random(0)
        self._truth: dict[str, str] = {}
        self.labels = Counter(checks=0, others=0)

    def work(self, rows: Rows) -> dict:
        """One batch of messages, and the labels that follow it."""
        truth = {f"t{len(self._truth) + place}": row["category"] for place, row in enumerate(rows)}
        self._truth |= truth
        request = {"records": [row["text"] for row in rows], "ids": list(truth)}
        found = self._server.post("/v1/predict", json=request).raise_for_status().json()
        answers = {id: row["category"] for id, row in zip(truth, found["predictions"], strict=True)}
        cleared = [id for id, answer in answers.items() if answer["clears"]]
        checks = self._server.get("/v1/checks", params={"limit": CHECKS_A_BATCH}).raise_for_status().json()["checks"]
        self._label([check["id"] for check in checks], "checks")
        self._label([id for id in truth if id not in cleared and self._chance.random() < TAUGHT_SHARE], "others")
        status = self._server.get("/v1/status").raise_for_status().json()
        return {
            "decisions": len(self._truth),
            "cleared": len(cleared),
            "wrong": sum(answers[id]["answer"] != truth[id] for id in cleared),
            "version": found["version"],
            "challenger": status["challenger"],
            **{key: status["questions"]["category"][key] for key in ("state", "error_bound")},
            **self.labels,
        }

    def _label(self, ids: list[str], kind: str) -> None:
        labels = [{"id": id, "answers": {"category": self._truth[id]}, "blind": kind == "checks"} for id in ids]
        self.labels[kind] += self._server.post("/v1/labels", json={"labels": labels}).json()["accepted"]


def live(folder: Path, stream: Rows, seconds: float) -> list[dict]:
    prefect, port = free_port(), free_port()
    up = f"up --prefect-port {prefect} --mlflow-port {free_port()}"
    with (
        started(folder, up, f"http://127.0.0.1:{prefect}/api", "/deployments/name/deciderflow/local") as api,
        started(folder, f"serve --review --port {port}", f"http://127.0.0.1:{port}", "/v1/status") as server,
    ):
        people, batches = People(server), []
        for start in range(0, len(stream) - BATCH + 1, BATCH):
            batches.append(people.work(stream[start : start + BATCH]))
            print(json.dumps(batches[-1]), flush=True)
            time.sleep(seconds)
            # Beside weeks of real traffic a retraining takes no time, so the traffic waits for it.
            while any(run["state_type"] in ("SCHEDULED", "PENDING", "RUNNING") for run in monitor_runs(api)):
                time.sleep(1)
        print("The monitor's runs:", ", ".join(run["state_name"] for run in monitor_runs(api)))
    return batches


def monitor_runs(api: httpx.Client) -> list[dict]:
    chosen = {"sort": "EXPECTED_START_TIME_ASC", "deployments": {"name": {"any_": ["monitor"]}}}
    return [run for run in api.post("/flow_runs/filter", json=chosen).json() if not run["auto_scheduled"]]


def milestones(batches: list[dict]) -> list[tuple[int, str]]:
    found = [(BEFORE, "new topics")]
    for last, now in zip([{"state": "uncertified", "version": "v1"}, *batches], batches, strict=False):
        if now["state"] != last["state"] and now["state"] in ("certified", "withdrawn"):
            found.append((now["decisions"], "granted" if now["state"] == "certified" else "withdrawn"))
        if now["challenger"] and now["challenger"] != last.get("challenger"):
            found.append((now["decisions"], f"{now['challenger']} trained"))
        if now["version"] != last["version"]:
            found.append((now["decisions"] - BATCH, f"{now['version']} takes over"))
    return sorted(found)


def chart(batches: list[dict], path: Path) -> None:
    at, cleared, wrong = (np.array([row[key] for row in batches]) for key in ("decisions", "cleared", "wrong"))

    def recent(counts: np.ndarray) -> np.ndarray:
        return np.convolve(counts, np.ones(WINDOW))[: len(counts)]

    figure = Figure(figsize=(9, 5.5), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True)
    top.plot(at, cleared / BATCH)
    top.set(ylabel="Decisions that clear", ylim=(0, 1))
    with np.errstate(invalid="ignore"):
        bottom.plot(at, recent(wrong) / recent(cleared), label=f"True, in the last {WINDOW * BATCH} decisions")
        bottom.plot(at, wrong.cumsum() / cleared.cumsum(), label="True, of all so far")
    bottom.plot(at, [row["error_bound"] or np.nan for row in batches], label="The bound on all so far")
    bottom.axhline(TARGET, color="black", linestyle="--", linewidth=1, label="The target")
    bottom.set(xlabel="Decisions", ylabel="Errors among those that clear", ylim=(0, 4 * TARGET))
    bottom.set_yticks(TARGET * np.arange(5))
    figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    for axes in (top, bottom):
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.spines[["top", "right"]].set_visible(False)
        for place, _ in milestones(batches):
            axes.axvline(place, color="grey", linewidth=0.6)
    for number, (place, name) in enumerate(milestones(batches)):
        top.text(place, 1.02 + 0.08 * (number % 3), name, fontsize=9)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path, help="a new one, for the workspace")
    parser.add_argument("--chart", type=Path, default=Path("story.png"))
    parser.add_argument("--decisions", type=int, default=8000)
    parser.add_argument("--seconds", type=float, default=1, help="between two batches, for the server's upkeep")
    given = parser.parse_args()
    rows = shuffled_rows(given.data / "banking77" / "train.csv")
    late = set(random.Random(0).sample(sorted({row["category"] for row in rows}), LATE_CLASSES))
    rest = first_model(given.folder.absolute(), rows, late)
    early = [place for place, row in enumerate(rest) if row["category"] not in late][:BEFORE]
    stream = [*(rest[place] for place in early), *rest[early[-1] + 1 :]][: given.decisions]
    batches = live(given.folder.absolute(), stream, given.seconds)
    (given.folder / "batches.json").write_text(json.dumps(batches))
    chart(batches, given.chart)
    cleared, wrong = (sum(row[key] for row in batches) for key in ("cleared", "wrong"))
    bound = batches[-1]["error_bound"]
    print(*(f"{place:,}: {name}" for place, name in milestones(batches)), sep="\n")
    print(f"{cleared:,} cleared, of which {wrong / cleared:.1%} were wrong. The bound is {bound:.1%}.")


if __name__ == "__main__":
    main()
