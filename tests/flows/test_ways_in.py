"""One workspace with a tiny model, through `dvc repro`, a deployment and `deciderflow run`.

A stage in a new process costs ten seconds of imports, so each way in runs only what proves it.
"""

import json
import os
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import psutil
import pytest

from deciderflow.core.dvc import create_workspace, track_data
from deciderflow.core.tracking.store import connect
from deciderflow.core.workspace import Workspace
from deciderflow.flows.repro import DvcOutput, reproduce, stage_environment
from deciderflow.flows.services import free_port
from deciderflow.flows.worker import stop_workers
from deciderflow.registry.outcome import training_run_id
from support.commands import all_end, command, eventually, started, toy_process, toy_workspace
from support.folders import hashes_in
from support.workspaces import STAGES, run_stages, sample_workspace


@pytest.fixture(scope="module")
def first(tmp_path_factory, tiny_base):
    """Trained in this process, committed and pushed."""
    root = tmp_path_factory.mktemp("ways") / "my work"
    quick = {"evaluate": {"fragility_decisions": 0, "baseline_records": 0}, "gate": {"against_champion": False}}
    workspace = sample_workspace(root, tiny_base, **quick)
    data = root / "data" / "tickets.csv"
    command(root, "git init")
    create_workspace(root)
    track_data(root, [data])
    command(root, f"dvc remote add --default store '{root.parent / 'store'}'")
    params = workspace.params_file.read_bytes()
    run_stages(workspace)
    for line in ("dvc commit --force", "git add .", "git commit -m Train", "dvc push"):
        command(root, line)
    return SimpleNamespace(
        workspace=workspace, root=root, params=params, run=training_run_id(workspace), eval=hashes_in(workspace.eval)
    )


@pytest.fixture
def own(first, tmp_path):
    root = shutil.copytree(first.root, tmp_path / "my work")
    return SimpleNamespace(**vars(first) | {"root": root, "workspace": Workspace(root)})


@pytest.fixture
def up(own):
    ports, log = (free_port(), free_port()), own.root.parent / "up.log"
    line = f"deciderflow up --prefect-port {ports[0]} --mlflow-port {ports[1]} --cron '0 3 29 2 *'"
    with started(own.root, line, log) as process, httpx.Client(trust_env=False, timeout=60) as http:
        eventually(lambda: "Ctrl-C" in log.read_text() or process.poll() is not None)
        api = f"http://127.0.0.1:{ports[0]}/api"
        assert f"export PREFECT_API_URL={api}\n" in log.read_text()
        http.base_url = api
        client = {"PREFECT_API_URL": api, "PREFECT_HOME": str(own.root.parent / "client")}
        mlflow = f"http://127.0.0.1:{ports[1]}"
        yield SimpleNamespace(process=process, http=http, client=client, mlflow=mlflow, log=log)


def of_flow_run(up, kind, flow_run):
    return up.http.post(f"/{kind}/filter", json={"flow_runs": {"id": {"any_": [flow_run]}}}).json()


def submit(up, **request):
    deployment = up.http.get("/deployments/name/deciderflow/local").json()["id"]
    response = up.http.post(f"/deployments/{deployment}/create_flow_run", json=request)
    assert response.status_code == 201, response.text
    return response.json()["id"]


def test_no_path_of_this_machine_is_published(first, tmp_path_factory):
    run = connect(first.workspace).get_run(first.run).data
    files = [first.root / "dvc.lock", *first.workspace.model.iterdir()]
    for content in [repr((run.params, run.tags)).encode(), *(path.read_bytes() for path in files)]:
        assert os.fsencode(tmp_path_factory.getbasetemp()) not in content


def test_a_colleague_pulls_the_result_and_can_make_it_again(first):
    clone = Workspace(first.root.parent / "clone")
    command(first.root.parent, "git clone 'my work' clone")
    command(clone.root, "dvc pull")
    pulled = {name: (clone.train / name / "weights.safetensors").read_bytes() for name in ("best", "last")}

    # The clone has no MLflow store yet, and a setting of the evaluation must not retrain.
    output = command(clone.root, "dvc repro", DECIDERFLOW_OVERRIDES='{"evaluate.target_error": 0.2}')
    assert all(f"Stage '{stage}' didn't change" in output for stage in ("prepare_data", "check_gpu", "train"))
    assert "Running stage 'evaluate'" in output
    assert training_run_id(clone) == first.run

    # What `dvc repro` made is current for `deciderflow run`, which then needs no Prefect and changes nothing.
    command(clone.root, "git add .")
    output = command(clone.root, "deciderflow run --set evaluate.target_error=0.2")
    assert "Everything is up to date." in output and first.run in output
    assert (clone.eval / "summary.txt").read_text() in output and "  deciderflow serve\n" in output
    assert not (clone.local / "prefect").exists()
    assert command(clone.root, "git diff --name-only") == ""

    command(clone.root, "dvc exp run --name again -S ++checkpoints.keep=3 --force --single-item validate_params train")
    assert json.loads(clone.resolved_params.read_bytes())["checkpoints"]["keep"] == 3
    assert training_run_id(clone) != first.run
    assert connect(clone).get_run(training_run_id(clone)).data.tags["dvc.experiment"] == "again"
    assert {name: (clone.train / name / "weights.safetensors").read_bytes() for name in pulled} == pulled


def test_the_servers_from_start_to_stop(own, up, tmp_path):
    deploy_with_overrides(own, up)
    see_the_change_in_dvc(own)
    go_back_and_be_rejected(own, up)
    mistype_an_override(up)
    cancel_a_deployment(up, tmp_path / "toy")
    submit_many_at_once(up)
    stop_the_servers(up)


def deploy_with_overrides(own, up):
    line = """prefect deployment run deciderflow/local --watch -p 'overrides={"train.lr": 2e-3}'"""
    command(own.root.parent, line, **up.client)
    run_id, client = training_run_id(own.workspace), connect(own.workspace)
    run = client.get_run(run_id)
    assert (run.data.params["train.lr"], run.info.status) == ("0.002", "FINISHED")
    assert max(metric.value for metric in client.get_metric_history(run_id, "lr/adapters")) == pytest.approx(2e-3)
    assert "<html" in up.http.get(f"{up.mlflow}/get-artifact?run_id={run_id}&path=report.html").text

    flow_run = run.data.tags["prefect.flow_run_id"]
    done = ["COMPLETED"] * len(STAGES)
    eventually(lambda: [task["state_type"] for task in of_flow_run(up, "task_runs", flow_run)] == done)
    tasks = sorted(of_flow_run(up, "task_runs", flow_run), key=lambda task: task["expected_start_time"])
    assert [task["name"] for task in tasks] == STAGES
    assert [task["name"] for task in tasks if task["state_name"] == "Cached"] == ["prepare_data"]
    links = " ".join(link["data"] for link in of_flow_run(up, "artifacts", flow_run))
    assert f"{up.mlflow}/#/experiments/1/runs/{run_id}?" in links
    (report,) = set(re.findall(r"reports/\w+\.html", links))
    assert "<html" in up.http.get(f"{up.mlflow}/get-artifact?run_id={run_id}&path={report}").text
    assert own.workspace.params_file.read_bytes() == own.params


def see_the_change_in_dvc(own):
    changed = json.loads(command(own.root, "dvc params diff --json"))["out/params.json"]
    assert {key: change["new"] for key, change in changed.items()} == {"train.lr": 2e-3}
    assert json.loads(command(own.root, "dvc status --json prepare_data train calibrate evaluate")) == {}
    assert "questions.team.accuracy" in command(own.root, "dvc metrics show")
    plots = json.loads(command(own.root, "dvc plots show --json"))["data"]
    assert max(point["lr"] for point in plots["Learning rate"][0]["content"]["data"]["values"]) == pytest.approx(2e-3)


def go_back_and_be_rejected(own, up):
    output = command(own.root, "deciderflow run --set gate.min_accuracy=1", status=1)
    for stage in ("train", "calibrate", "evaluate"):
        assert f"== {stage}\nRestored from the cache." in output
    assert f"MLflow run {own.run}" in output and "The release gate rejected" in output
    assert hashes_in(own.workspace.eval) == own.eval
    latest = up.http.post("/flow_runs/filter", json={"sort": "END_TIME_DESC", "limit": 1}).json()[0]
    assert (latest["state_type"], latest["state_name"]) == ("FAILED", "Rejected")


def mistype_an_override(up):
    flow_run = submit(up, parameters={"overrides": {"train.lrr": 1}})
    eventually(lambda: up.http.get(f"/flow_runs/{flow_run}").json()["state_type"] == "FAILED")
    eventually(lambda: "Flow run '" in up.log.read_text())
    assert "train.lrr" in up.log.read_text() and "Traceback" not in up.log.read_text()


def cancel_a_deployment(up, folder):
    workspace = toy_workspace(folder, "endless")
    deployment = up.http.get("/deployments/name/deciderflow/local").json()
    assert [entry["schedule"]["cron"] for entry in deployment["schedules"]] == ["0 3 29 2 *"]
    names = {found["name"] for found in up.http.post("/deployments/filter").json()}
    assert names == {"local", "audit", "monitor", "search"}
    flow_run = submit(up, parameters={"workspace": str(folder)})
    stage = toy_process(workspace)
    up.http.post(f"/flow_runs/{flow_run}/set_state", json={"state": {"type": "CANCELLING"}})
    all_end([stage])
    assert (folder / "saved").exists()
    eventually(lambda: up.http.get(f"/flow_runs/{flow_run}").json()["state_type"] == "CANCELLED")


def submit_many_at_once(up):
    later = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2099-01-01T00:00:00Z"}}
    with ThreadPoolExecutor(10) as pool:
        assert len(set(pool.map(lambda _: submit(up, state=later), range(20)))) == 20


def stop_the_servers(up):
    processes = psutil.Process(up.process.pid).children(recursive=True)
    servers = [process for process in processes if {"server", "uvicorn"} & set(process.cmdline())]
    assert {link.laddr.ip for server in servers for link in server.net_connections()} == {"127.0.0.1"}
    up.process.send_signal(signal.SIGINT)
    assert up.process.wait() == 0
    all_end(processes)


def test_changed_data_is_recorded_for_the_next_push(own):
    with (own.root / "data" / "tickets.csv").open("a") as data:
        data.write("\n")
    reproduce(own.workspace, ["validate_params"], stage_environment({}), DvcOutput())
    stop_workers()
    assert command(own.root, "git status --porcelain data") == " M data/tickets.csv.dvc\n"
