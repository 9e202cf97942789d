"""The server, beside what a user could write. Needs sentence-transformers, and git's history for the old server.

python benchmarks/serve.py DATA FOLDER --part encoder decoder export endurance
"""

import argparse
import asyncio
import io
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from itertools import cycle, islice
from pathlib import Path

import httpx
import psutil
from accuracy import write_rows
from encoder import banking, banking_ten
from rivals import MINI

from deciderflow.api import Workspace, load
from deciderflow.core.formats.evidence import read_predictions
from deciderflow.core.workspace import template
from deciderflow.flows.services import free_port
from deciderflow.models.sentences.onnx_runtime import OnnxNetwork

RELEASED = "feaec8b"
HERE = Path(__file__).resolve().parent


def released(folder: Path, train, test, kind: str, *runs: dict) -> Workspace:
    """Made once, with a version for each of `runs`."""
    if not (folder / f"releases/v{len(runs)}").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        files = [write_rows(folder / f"{name}.csv", rows) for name, rows in (("train", train), ("test", test))]
        workspace = Workspace.create(folder, files[0], "text", "category", files[1], kind=kind)
        for overrides in runs:
            with redirect_stdout(io.StringIO()):
                workspace.run({"gate.against_champion": False, "gate.against_baselines": False, **overrides})
    return Workspace(folder)


@contextmanager
def server(folder: Path, *words, ready: str = "/health", **settings):
    """Its port, its process and the seconds that it took to be ready. The port comes last among the `words`."""
    port, started = free_port(), time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*map(str, words), str(port)], cwd=folder, env=os.environ | settings, **quiet) as process:
        try:
            with httpx.Client(trust_env=False, timeout=300) as client:
                while process.poll() is None:
                    with suppress(httpx.TransportError):
                        if client.get(f"http://127.0.0.1:{port}{ready}").is_success:
                            break
                    time.sleep(0.05)
            yield port, psutil.Process(process.pid), time.perf_counter() - started
        finally:
            for running in [*psutil.Process(process.pid).children(recursive=True), process]:
                running.kill()


def send(port: int, texts, clients: int, path: str = "/v1/predict", key: str = "records", on_answer=None):
    """Requests a second, and their median seconds. The client is bare, to leave the cores to the server."""
    pending, times = iter(texts), []

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for text in pending:
            body, started = json.dumps({key: [{"state": text}]}).encode(), time.perf_counter()
            head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            reply = (await reader.readuntil(b"\r\n\r\n")).lower()
            answer = await reader.readexactly(int(reply.partition(b"content-length:")[2].split()[0]))
            times.append(time.perf_counter() - started)
            assert reply.split()[1] == b"200", answer
            if on_answer:
                on_answer(text, json.loads(answer))

    async def together():
        await asyncio.gather(*(client() for _ in range(clients)))

    started = time.perf_counter()
    asyncio.run(together())
    return len(times) / (time.perf_counter() - started), statistics.median(times)


def mini(data: Path, folder: Path) -> Workspace:
    train, test = banking_ten(data, 0)
    return released(
        folder / "encoder",
        train,
        test[:1000],
        "encoder",
        {"model.base": MINI, "train.max_records": 400},
        {"model.base": MINI},
    )


def encoder(data: Path, folder: Path, texts) -> None:
    workspace = mini(data, folder)
    export = folder / "onnx" if (folder / "onnx").exists() else workspace.export(folder / "onnx", format="onnx")
    network, times = OnnxNetwork(export, export / "model.onnx"), []
    for batch in (network.windowing.pack(network.windowing.tokenize([text]))._asdict() for text in texts[:400]):
        started = time.perf_counter()
        network._session.run(None, batch)
        times.append(time.perf_counter() - started)
    print(f"The bare ONNX call: {1000 * statistics.median(times):.2f} ms")
    with server(workspace.root, sys.executable, HERE / "plain_server.py") as (port, _, _):
        print(f"An empty FastAPI route: {1000 * send(port, texts[:400], 1, '/empty')[1]:.2f} ms")
        measure("A plain route", port, texts[:1400])
    with server(workspace.root, "deciderflow", "serve", "--port") as (port, _, _):
        measure("deciderflow serve", port, texts)
        behind_long_records(port, texts)


def measure(title: str, port: int, texts) -> None:
    latency, rate = send(port, texts[:400], 1)[1], send(port, texts[400:], 32)[0]
    print(f"{title}: {1000 * latency:.2f} ms for one request, {rate:.0f} requests a second from 32 clients", flush=True)


def behind_long_records(port: int, texts) -> None:
    records, waits = [" ".join(texts[start : start + 80]) for start in range(32)], []
    with ThreadPoolExecutor(1) as thread:
        url = f"http://127.0.0.1:{port}/v1/predict"
        large = thread.submit(httpx.post, url, json={"records": records}, trust_env=False, timeout=600)
        while not large.done():
            waits.append(send(port, texts[:1], 1)[1])
            time.sleep(0.05)
    seconds = large.result().raise_for_status().elapsed.total_seconds()
    print(f"While 32 long records took {seconds:.1f} s, a short request took at most {max(waits):.2f} s")


def decoder(data: Path, folder: Path, texts) -> None:
    """Untrained, which changes no arithmetic. The old server gets the same weights, with no guard to run."""
    train, test = banking_ten(data, 0)
    quick = {
        "train.epochs": 0,
        "hardware.cpu_bfloat16": False,  # as the old server
        "data.validation_share": 0,
        "evaluate.fragility_decisions": 0,
        "evaluate.baseline_records": 0,
    }
    workspace = released(folder / "decoder", train, test[:20], "decoder", quick | {"model.layout": "schema_first"})
    with server(workspace.root, "deciderflow", "serve", "--port") as (port, _, _):
        print(f"deciderflow serve: {send(port, texts[:256], 32)[0]:.1f} requests a second", flush=True)
    subprocess.run(
        ["git", "archive", "--prefix=deciderflow/", "-o", folder / "old.tar", RELEASED], cwd=template(""), check=True
    )
    shutil.unpack_archive(folder / "old.tar", folder / "old")
    model = shutil.copytree(
        next(workspace.root.glob("mlartifacts/*/artifacts/v1-*")), folder / "old/model", dirs_exist_ok=True
    )
    (model / "thresholds.json").write_text(json.dumps({"format": 1, "precision": "float32", "questions": {}}))
    old = ["mlflow", "models", "serve", "-m", as_format_two(model), "--env-manager", "local", "--timeout", 600, "-p"]
    with server(folder, *old, ready="/ping", PYTHONPATH=str(folder / "old")) as (port, _, _):
        rate = send(port, texts[:32], 32, "/invocations", "dataframe_records")[0]
        print(f"mlflow models serve at {RELEASED}: {rate:.2f} requests a second")


def as_format_two(model: Path) -> Path:
    lineage = json.loads((model / "lineage.json").read_text())
    del lineage["model"]["kind"], lineage["train"]["teacher"]
    (model / "lineage.json").write_text(json.dumps(lineage | {"format": 2}))
    return model


def export(data: Path, folder: Path, texts) -> None:
    """The Dockerfile's steps, in a virtual environment in place of the image."""
    workspace, bare = mini(data, folder), {"PYTHONPATH": ""}
    target, python = workspace.export(folder / "onnx", format="onnx"), folder / "fresh/bin/python"
    subprocess.run([sys.executable, "-m", "venv", "--clear", folder / "fresh"], check=True)
    for step in (
        ["pip", "install", "--quiet", "--no-cache-dir", "--requirement", "requirements.txt"],
        ["compileall", "-q", "."],
    ):
        subprocess.run([python, "-m", *step], cwd=target, env=os.environ | bare, check=True, capture_output=True)
    sizes = [sum(path.lstat().st_size for path in root.rglob("*")) / 1e6 for root in (folder / "fresh", target)]
    expected, gaps = (
        {row.state: row.probabilities for row in read_predictions(workspace.eval / "predictions.jsonl")},
        [],
    )

    def compare(text, answer):
        found = answer["predictions"][0]["category"]["probabilities"]
        gaps.append(max(abs(found[name] - share) for name, share in expected[text].items()))

    with server(target, python, "serve.py", "--port", **bare) as (port, _, seconds):
        send(port, list(expected), 8, on_answer=compare)
    print(
        f"The export: {sizes[0]:.0f} MB of packages and {sizes[1]:.0f} MB of its own, "
        f"ready in {seconds:.1f} s, within {max(gaps):.1g}"
    )


def endurance(data: Path, folder: Path, texts) -> None:
    workspace, texts = mini(data, folder), texts[:500]
    expected = {name: dict(zip(texts, load(workspace.root, name).predict(texts), strict=True)) for name in ("v1", "v2")}
    versions, crossed, memory = [], [], []
    with (
        server(workspace.root, "deciderflow", "serve", "--log", folder / "log.jsonl", "--port") as (port, process, _),
        ExitStack() as stack,
    ):

        def check(text, answer):
            versions.append(answer["version"])
            found, wanted = answer["predictions"][0]["category"], expected[answer["version"]][text]["category"]
            crossed.append(
                max(abs(share - wanted.probabilities[name]) for name, share in found["probabilities"].items()) > 1e-3
            )
            if len(versions) in (4000, 12000):
                promote = ["deciderflow", "promote", "v1" if len(versions) == 4000 else "v2"]
                stack.enter_context(subprocess.Popen(promote, cwd=workspace.root, stdout=subprocess.DEVNULL))
            if len(versions) % 2000 == 0:
                memory.append(round(process.memory_info().rss / 1e6))

        send(port, islice(cycle(texts), 20_000), 64, on_answer=check)
    changes = sum(map(str.__ne__, versions[::200], versions[200::200]))
    print(
        f"{len(versions):,} answered, {sum(crossed)} crossed, {changes} changes of champion, MB every 2,000: {memory}"
    )


def main() -> None:
    parts = {part.__name__: part for part in (encoder, decoder, export, endurance)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of the public data sets")
    parser.add_argument("folder", type=Path, help="where the workspaces go")
    parser.add_argument("--part", choices=parts, nargs="+", default=list(parts))
    arguments = parser.parse_args()
    texts = [row["text"] for row in banking(arguments.data)[1]]
    for name in arguments.part:
        parts[name](arguments.data, arguments.folder.resolve(), texts)


if __name__ == "__main__":
    main()
