import hashlib
import logging
import time

import pytest

from deciderflow.core.errors import TransientError, UserError
from deciderflow.core.formats.inputs import Recipe
from deciderflow.core.upstream import script
from deciderflow.core.workspace import Workspace
from deciderflow.stages import fetch_script
from support.upstream import SCRIPT, serving


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.delenv("DECIDERFLOW_NO_FETCH")
    with serving(lambda request: request.reply(SCRIPT)) as server:
        (tmp_path / "params.yaml").write_text(f"recipe: {{url: '{server.url}/train.sh'}}")
        yield server


def fetch(root, refresh=False, **recipe):
    fetch_script.run(Workspace(root), {"recipe": recipe}, refresh=refresh)
    return Recipe.read(root / "out" / "recipe.json").script


def drip(request):
    request.reply("#", Content_Length=60)
    for _ in range(59):
        time.sleep(0.05)
        request.wfile.write(b"#")


def test_the_kept_copy_outlives_upstream_until_a_refresh(server, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    first = fetch(tmp_path)
    assert (tmp_path / first.path).read_text() == SCRIPT
    server.answer = lambda request: request.reply(SCRIPT.replace("8e-6", "7e-6"))
    assert fetch(tmp_path) == first and len(server.requests) == 1
    assert fetch(tmp_path, refresh=True).modes["delta"]["lr"] == "7e-6"
    assert '+LR=1e-5; [ "$MODE" = delta ] && LR=7e-6' in caplog.text


def test_a_failed_refresh_keeps_the_copy(server, tmp_path, caplog):
    first = fetch(tmp_path)
    server.answer = lambda request: request.reply("<html>Sign in</html>")
    assert fetch(tmp_path, refresh=True, mode="full") == first
    assert "stays in use" in caplog.text


@pytest.mark.parametrize(
    ("answer", "reason", "requests"),
    [
        (lambda request: request.reply("", 404), "HTTP 404", 1),
        (lambda request: request.reply("", 500), "HTTP 500", 3),
        (lambda request: request.reply("<!DOCTYPE html>" + SCRIPT), "web page", 1),
        (lambda request: request.reply("#" * 300_000), "larger than 256 KiB", 1),
        (lambda request: request.reply("echo hello"), "no mode calls", 1),
        (lambda request: request.reply(b"\xff\xfe"), "utf-8", 1),
        (lambda request: None, "disconnected", 3),
        (drip, "no whole answer", 1),
    ],
)
def test_an_unreadable_script_stops_only_a_run_that_needs_it(
    server, tmp_path, caplog, monkeypatch, answer, reason, requests
):
    server.answer = answer
    if answer is drip:
        monkeypatch.setattr(script, "SECONDS", 1.5)
    assert fetch(tmp_path) is None
    assert reason in caplog.text and len(server.requests) == requests
    with pytest.raises(UserError, match=reason) as raised:
        fetch(tmp_path, mode="full")
    assert (raised.type is TransientError) == (reason in ("HTTP 500", "disconnected", "no whole answer"))
    assert not (tmp_path / "recipes").exists()


def test_a_passing_failure_is_retried(server, tmp_path):
    server.answer = lambda request: request.reply(SCRIPT, 503 if len(server.requests) == 1 else 200)
    assert fetch(tmp_path).modes["full"]["lr"] == "1e-5"


def test_the_hash_is_checked_before_the_script_is_kept_and_after(server, tmp_path):
    right = hashlib.sha256(SCRIPT.encode()).hexdigest()
    with pytest.raises(UserError, match=right):
        fetch(tmp_path, sha256="0" * 64)
    assert not (tmp_path / "recipes").exists()
    kept = tmp_path / fetch(tmp_path, sha256=right.upper()).path
    kept.write_text(SCRIPT + "\n")
    with pytest.raises(UserError, match=r"recipe\.sha256"):
        fetch(tmp_path, sha256=right)


def test_the_script_is_never_run(server, tmp_path):
    server.answer = lambda request: request.reply(f"X=$(touch {tmp_path}/ran)\ntouch {tmp_path}/ran\n{SCRIPT}")
    assert fetch(tmp_path).modes["delta"]["lr"] == "8e-6"
    assert not (tmp_path / "ran").exists()


def test_a_script_saved_on_windows_reads_the_same(server, tmp_path):
    first = fetch(tmp_path)
    (tmp_path / first.path).write_text(SCRIPT, encoding="utf-8-sig", newline="\r\n")
    again = fetch(tmp_path)
    assert (again.header, again.modes) == (first.header, first.modes)


def test_the_switch_keeps_it_off_the_network(server, tmp_path, monkeypatch):
    monkeypatch.setenv("DECIDERFLOW_NO_FETCH", "1")
    assert fetch(tmp_path) is None
    with pytest.raises(UserError, match="DECIDERFLOW_NO_FETCH"):
        fetch(tmp_path, mode="delta")
    assert server.requests == []
