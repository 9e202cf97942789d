"""An OpenAI-compatible server on loopback that replays a language model's recorded answers to Banking77's test rows.

python benchmarks/replay.py DATA --port 8080
"""

import argparse
import csv
import json
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def recorded(data: Path) -> list[dict[str, str]]:
    """Each row's `text`, the `category` that people gave it, and the `teacher`'s answer."""
    people, answers = (
        list(csv.DictReader((data / name / "test.csv").open(newline="", encoding="utf-8")))
        for name in ("banking77", "banking77_teacher")
    )
    names = {answer["label"]: row["category"] for row, answer in zip(people, answers, strict=True)}
    return [
        {**row, "teacher": names.get(answer["gpt-label"], "(none)")}
        for row, answer in zip(people, answers, strict=True)
    ]


@contextmanager
def replaying(answers: Mapping[str, str], port: int = 0) -> Iterator[str]:
    """Gives the value for `llm.url`. `answers` are by text."""
    known = {text.strip(): answer for text, answer in answers.items()}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            answer = json.dumps({"answer": known.get(request["messages"][-1]["content"].strip())})
            body = json.dumps({"choices": [{"message": {"role": "assistant", "content": answer}}]}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of the public data sets")
    parser.add_argument("--port", type=int, default=8080)
    asked = parser.parse_args()
    with replaying({row["text"]: row["teacher"] for row in recorded(asked.data)}, asked.port) as url:
        print(f"llm: {{url: {url}, model: recorded}}", flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
