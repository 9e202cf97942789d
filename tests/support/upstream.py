"""Stand-ins for what is upstream: a training script in the real one's shape, a base, and a server on loopback."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SCRIPT = r"""#!/usr/bin/env bash
# Trains the model. Don't edit while it runs.
#   train.sh full    from the base
#   train.sh delta   from a checkpoint
set -euo pipefail
cd "$(dirname "$0")/.."
MODE=${1:-full}; INIT=${2:-Qwen/Qwen3.5-2B-Base}; PY=${PY:-.venv/bin/python}; OUT=${OUT:-runs/$MODE}
LR=1e-5; [ "$MODE" = delta ] && LR=8e-6   # a checkpoint's rate is lower
[ -f data/tasks.pkl ] || $PY -m decider.data.core --lr 9
$PY -m decider.train --model "$INIT" --data data/mixture_$MODE.pkl --out "$OUT" --epochs 1 --lr $LR --warmup 150 \
    --max_tokens 16384 --accum 2 --max_options 255 --max_ctx 16384 --none_prob 0.1 --schema_first_prob 0.5 \
    --eval_every 100000 --eval_limit 150 2>&1 | tee "$OUT/log" --append
"""


def hollow_base(folder, decider_config=None):
    """Enough of a model for the stages that load none."""
    folder.mkdir(parents=True)
    (folder / "config.json").write_text("{}")
    (folder / "model.safetensors").write_bytes(b"weights")
    if decider_config is not None:
        (folder / "decider_config.json").write_text(json.dumps(decider_config))
    return folder


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        with suppress(ConnectionError):
            self.server.answer(self)

    do_HEAD = do_GET

    def reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else body.encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(answer):
    """`answer` takes the request and calls its `reply`. The server has `url`, `requests` and a settable `answer`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url, server.requests, server.answer = f"http://127.0.0.1:{server.server_port}", [], answer
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
