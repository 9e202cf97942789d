"""Clients that stall, and Ctrl-C."""

import re
import signal
import socket
import time

import pytest

from deciderflow.api import load
from deciderflow.serving.server import connections, protocol
from deciderflow.serving.server.champion import Served
from support.commands import eventually, started
from support.servers import predicted, running

HEAD = b"POST /v1/predict HTTP/1.1\r\nContent-Length: 4000000\r\n\r\n"


@pytest.fixture(scope="module")
def served(encoder_weeks):
    return Served(load(encoder_weeks.root))


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(connections, "STALL_SECONDS", 0.3)


def sent(port, content):
    connection = socket.create_connection(("127.0.0.1", port), timeout=30)
    connection.sendall(content)
    return connection


def until_closed(connection):
    with connection, connection.makefile("rb") as stream:
        return stream.read()


@pytest.mark.parametrize(
    ("content", "statuses"),
    [
        (HEAD[:30], [b"408"]),
        (HEAD + b" " * 100_000, [b"408"]),
        (b"POST /v1/predict HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n", [b"408"]),
        (b"GET /health HTTP/1.1\r\n\r\n" + HEAD[:30], [b"200", b"408"]),
        (HEAD.replace(b"predict", b"absent") + b" ", [b"404"]),
    ],
    ids=["headers", "body", "chunks", "second request", "refused already"],
)
def test_a_request_that_stalls_is_closed(served, impatient, content, statuses):
    with running(served) as client:
        assert re.findall(rb"HTTP/1.1 (\d+)", until_closed(sent(client.base_url.port, content))) == statuses


def test_a_connection_that_never_speaks_is_closed(served, monkeypatch):
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0.3)
    with running(served) as client:
        assert until_closed(sent(client.base_url.port, b"")) == b""


def test_a_trickle_is_a_stall(served, impatient):
    with running(served) as client, sent(client.base_url.port, HEAD) as connection, pytest.raises(ConnectionError):
        for _ in range(500):
            connection.sendall(b" ")
            time.sleep(0.02)


def test_a_slow_upload_and_a_slow_answer_are_no_stall(encoder_weeks, monkeypatch):
    monkeypatch.setattr(connections, "STALL_SECONDS", 1)
    served = Served(load(encoder_weeks.root))
    answer = served.model.answer_batch
    served.model.answer_batch = lambda records: time.sleep(2.1) or answer(records)

    def slowly():
        yield b'{"records": ["parcel"]}'
        for _ in range(24):
            yield time.sleep(0.05) or b" " * 2000

    with running(served) as client:
        assert client.post("/v1/predict", content=slowly()).status_code == 200


def test_unfinished_uploads_share_a_bound_on_memory_that_spares_small_requests(served, monkeypatch):
    monkeypatch.setattr(protocol, "MAX_ARRIVING_BYTES", 300_000)
    large = {"records": ["parcel"], "padding": " " * 200_000}
    with running(served) as client:
        with sent(client.base_url.port, HEAD + b" " * 300_000):
            eventually(lambda: client.post("/v1/predict", json=large).status_code == 503, 8)
            assert predicted(client, "parcel")
        eventually(lambda: client.post("/v1/predict", json=large).status_code == 200, 60)


# Whichever patience the test does not rely on is endless.
SERVE = """
import sys
from deciderflow.serving.server import connections, launch
connections.STALL_SECONDS, connections.STALL_SECONDS_AT_STOP = 1000, float(sys.argv.pop())
launch.serve_export(launch.Path.cwd())
"""


@pytest.mark.parametrize(("presses", "patience"), [(1, 0.3), (2, 1000)])
def test_ctrl_c_ends_a_server_with_a_stalled_upload(served, encoder_weeks, tmp_path, presses, patience):
    (tmp_path / "serve.py").write_text(SERVE)
    log = tmp_path / "log"
    with started(encoder_weeks.root, f"python {tmp_path / 'serve.py'} --port 0 {patience}", log) as server:
        (port,) = eventually(lambda: re.findall(r":(\d+)\. ", log.read_text()))
        with sent(int(port), HEAD[:-2] + b"Expect: 100-continue\r\n\r\n") as connection:
            assert b"100" in connection.recv(100)
            for _ in range(presses):
                server.send_signal(signal.SIGINT)
                eventually(lambda: "Ctrl-C again" in log.read_text(), 60)
            assert server.wait(60) == 0
    assert "Traceback" not in log.read_text()
