"""Input at and past each limit, under a cap on memory and time. For Linux.

python benchmarks/limits.py WORKSPACE

The workspace needs a champion that reads one column, as the sample's does.
"""

import gzip
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import httpx
import openpyxl
from serve import server

MEMORY, SECONDS = 2 * 2**30, 60
SHEET = "xl/worksheets/sheet1.xml"
INIT = ["init", "made", "--state", "text", "--label", "label", "--kind", "encoder", "--data"]


def workbook(path: Path, rows: int, *, far: bool = False, edit=lambda sheet: [sheet]) -> None:
    book = openpyxl.Workbook()
    for line, row in enumerate([("text", "label"), *((f"row {n}", "ab"[n % 2]) for n in range(rows))], 1):
        book.active.append(row)
        if far:
            book.active.cell(line, 16384).number_format = "0.0"
    book.save(plain := path.with_stem("plain"))
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            with new.open(name, "w") as stream:
                stream.writelines(edit(old.read(name)) if name == SHEET else [old.read(name)])


def anchors(count: int) -> str:
    merges = (f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 9)}]}}\n" for n in range(1, count))
    return "a0: &a0 {key: 1}\n" + "".join(merges)


def asking(questions: dict[str, str]) -> tuple[bytes, dict]:
    asked = {name: {"type": "noul", "instructions": words} for name, words in questions.items()}
    return json.dumps({"state": "word", "questions": asked}).encode(), {}


FILES = {
    "far-column.xlsx": lambda path: workbook(path, 20_000, far=True),
    "far-row.xlsx": lambda path: workbook(path, 9, edit=lambda xml: [xml.replace(b'w r="10"', b'w r="2000000000"')]),
    "swelling.xlsx": lambda path: workbook(path, 9, edit=lambda xml: [xml, *[b" " * 2**20] * 1100]),
    "long-record.csv": lambda path: path.write_text("text,label\n" + "x" * 10**8 + ",a\n"),
    "long-record.jsonl": lambda path: path.write_text(json.dumps({"text": "x" * 10**8, "label": "a"})),
    "deep.jsonl": lambda path: path.write_text('{"label": "a", "text": ' + "[" * 10**5 + "]" * 10**5 + "}"),
    "many-options.csv": lambda path: path.write_text("text,label\n" + "".join(f"t{n},l{n}\n" for n in range(10**5))),
}
PARAMS = {"12 anchors": anchors(12), "20 MB": "- 1\n" * 5 * 10**6}
BODIES = {
    "A state of 5 MB": lambda: (json.dumps({"records": ["word " * 10**6]}).encode(), {}),
    "A state just under 1 MB": lambda: (json.dumps({"records": ["word " * 199_000]}).encode(), {}),
    "A state of 2 MB": lambda: (json.dumps({"records": ["word " * 400_000]}).encode(), {}),
    "1,025 questions": lambda: asking({f"q{n}": "Is it?" for n in range(1025)}),
    "A question of 100 KB": lambda: asking({"q": "word " * 20_000}),
    "1,025 records": lambda: (json.dumps({"records": ["word"] * 1025}).encode(), {}),
    "JSON of 100,000 levels": lambda: (b'{"records": ' + b"[" * 10**5 + b"]" * 10**5 + b"}", {}),
    "500 MB in gzip": lambda: (gzip.compress(b" " * 5 * 10**8, 1), {"Content-Encoding": "gzip"}),
}


def capped(title: str, folder: Path, *words) -> None:
    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))

    started = time.monotonic()
    with tempfile.TemporaryFile("w+") as told:
        process = subprocess.Popen(["deciderflow", *words], cwd=folder, stdout=told, stderr=told, preexec_fn=cap)
        _, status, usage = os.wait4(process.pid, 0)
        told.seek(0)
        last = told.read().strip().splitlines()[-1][:150]
    figures = f"{time.monotonic() - started:.1f} | {usage.ru_maxrss / 1024:.0f}"
    print(f"| {title} | {figures} | Exit {os.waitstatus_to_exitcode(status)}: {last} |", flush=True)


def main(workspace: Path) -> None:
    print("| Input | Seconds | Peak MiB | Result |\n|---|---|---|---|")
    for name, write in FILES.items():
        with tempfile.TemporaryDirectory() as scratch:
            write(Path(scratch, name))
            capped(name, Path(scratch), *INIT, name)
    for title, text in PARAMS.items():
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "dvc.yaml").write_bytes((workspace / "dvc.yaml").read_bytes())
            Path(scratch, "params.yaml").write_text(text)
            capped(f"params.yaml of {title}", Path(scratch), "run")
    with server(workspace, "deciderflow", "serve", "--port") as (port, process, _):
        process.rlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
        for title, make in BODIES.items():
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # forgets the peak so far
            (body, headers), started = make(), time.monotonic()
            url = f"http://127.0.0.1:{port}/v1/{'systemone' if 'question' in title else 'predict'}"
            reply = httpx.post(url, content=body, headers=headers, timeout=SECONDS, trust_env=False)
            peak = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
            print(f"| {title} | {time.monotonic() - started:.1f} | {int(peak) / 1024:.0f} | {reply.status_code} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
