import errno
import os
import socket
import subprocess
import sys

import pytest

from deciderflow.cli import main as cli
from deciderflow.core.environment import SWITCHES
from support.commands import command, environment


def python(code, **settings):
    clean = {name: value for name, value in environment().items() if name not in SWITCHES}
    return subprocess.run([sys.executable, "-c", code], env=clean | settings, capture_output=True, text=True).stdout


def test_the_command_line_imports_nothing_heavy():
    loaded = python("import sys, deciderflow.cli.main; print(*sys.modules)").split()
    assert "typer" in loaded
    assert not {"dvc", "mlflow", "numpy", "prefect", "pydantic", "torch"} & set(loaded)


def test_telemetry_is_off_unless_the_user_sets_it():
    code = (
        "import atexit, os; from deciderflow.cli.main import main;"
        "atexit.register(lambda: print(os.environ['DO_NOT_TRACK'], os.environ['DVC_NO_ANALYTICS'])); main()"
    )
    assert python(code, DO_NOT_TRACK="false").split()[-2:] == ["false", "1"]


def test_outside_a_workspace_the_remedy_is_named(tmp_path):
    assert command(tmp_path, "deciderflow run", status=2).endswith("deciderflow init DIR\n")


def test_an_unknown_stage_lists_the_known(tmp_path):
    (tmp_path / "params.yaml").touch()
    assert "prepare_data" in command(tmp_path, "deciderflow stage trian", status=2)


def test_the_server_refuses_to_log_into_a_training_file(tmp_path):
    rows = tmp_path / "rows.jsonl"
    rows.write_text('{"text": "a", "team": "b"}\n')
    (tmp_path / "params.yaml").write_text("data: {train: rows.jsonl}")
    assert "rows.jsonl" in command(tmp_path, "deciderflow serve --port 0 --log rows.jsonl", status=2)


def test_a_busy_port_names_its_option(tmp_path):
    (tmp_path / "params.yaml").touch()
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        output = command(tmp_path, f"deciderflow up --prefect-port {port}", status=2)
    assert f"127.0.0.1:{port}. Address already in use. Choose another --prefect-port" in output


@pytest.mark.parametrize(("number", "raised"), [(errno.ENOSPC, SystemExit), (errno.EBADF, OSError)])
def test_a_full_disk_is_no_bug(monkeypatch, capsys, number, raised):
    def fail(prog_name):
        raise OSError(number, os.strerror(number), "out/model")

    monkeypatch.setattr(cli, "keep_heap", lambda: None)
    monkeypatch.setattr(cli, "app", fail)
    monkeypatch.setattr(cli, "print_bare_messages", lambda: None)  # it would take the log from later tests
    with pytest.raises(raised):
        cli.main()
    told = "out/model: No space left on device. Make room, and run the command again.\n"
    assert capsys.readouterr().err == (told if raised is SystemExit else "")
