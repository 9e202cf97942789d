import atexit
import gc
import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from deciderflow.core.environment import switch_off_telemetry
from deciderflow.core.workspace import Workspace
from support import CHECKOUT, STARTUP

runpy.run_path(STARTUP / "sitecustomize.py")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STARTUP), os.environ.get("PYTHONPATH")]))
switch_off_telemetry()
os.environ["DECIDERFLOW_NO_FETCH"] = "1"
os.environ["PREFECT_HOME"] = tempfile.mkdtemp()
atexit.register(shutil.rmtree, os.environ["PREFECT_HOME"], ignore_errors=True)
# Tiny models gain nothing from threads, and the test workers already use every core.
os.environ["OMP_NUM_THREADS"] = "1"
for name in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL", "DECIDERFLOW_OVERRIDES", "DECIDERFLOW_STORE_URL"):
    os.environ.pop(name, None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

FORKING = ["training/test_launch", "stages/test_train", "models/encoder/test_pipeline"]  # with support/forks.py
# These go first, so that no worker is left with one at the end.
LONGEST = [
    "flows/test_ways_in",
    *FORKING,
    "flows/test_search",
    "flows/test_story",
    "test_released",
    "test_readme",
    "test_released_encoder",
    "test_tutorial",
    "training/test_fake_cuda",
    "training/test_loop",
    "stages/test_register",
    "stages/test_evaluate",
]


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """ONNX graphs go there. The Hub's cache stays the user's."""
    usual = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    os.environ.setdefault("HF_HOME", str(usual / "huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def frozen_heap():
    """The libraries hold millions of objects, and each evaluation's collection would take a second to walk them."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def own_artifacts():
    """MLflow remembers a run's folder by its id, and so would write to the workspace that a test's is a copy of."""
    if tracking := sys.modules.get("mlflow.tracking._tracking_service.utils"):
        tracking._artifact_repos_cache.clear()


@pytest.hookimpl(tryfirst=True)  # before xdist reads the marks
def pytest_collection_modifyitems(items):
    """A worker takes a module at a time, or all the modules that share a process which is slow to start."""
    modules = {item: item.nodeid.partition(".py")[0].removeprefix("tests/") for item in items}
    groups = {module: "prefect" for item, module in modules.items() if "prefect_server" in item.fixturenames}
    groups |= dict.fromkeys(FORKING, "forks")
    for item, module in modules.items():
        item.add_marker(pytest.mark.xdist_group(groups.get(module, module)))
    ranks = {module: rank for rank, module in enumerate(LONGEST)}
    items.sort(key=lambda item: ranks.get(modules[item], len(ranks)))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def tiny_base(tmp_path_factory):
    from support.models import save_tiny_model

    return save_tiny_model(tmp_path_factory.mktemp("tiny-llama"))


@pytest.fixture(scope="session")
def encoder_base(tmp_path_factory):
    from support.models import save_tiny_encoder

    return save_tiny_encoder(tmp_path_factory.mktemp("tiny-bert"))


@pytest.fixture(scope="session")
def public_data():
    folder = Path(os.environ.get("DECIDERFLOW_PUBLIC_DATA", CHECKOUT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public data sets are absent: set DECIDERFLOW_PUBLIC_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def two_weeks(tmp_path_factory, tiny_base):
    from support.weeks import first_week, second_week
    from support.workspaces import run_stages

    workspace = first_week(tmp_path_factory.mktemp("two-weeks"), tiny_base)
    run_stages(workspace)
    second_week(workspace)
    run_stages(workspace)
    return workspace


@pytest.fixture
def released(two_weeks, tmp_path):
    """A workspace of the test's own with v1, and with v2 as the champion and the candidate."""
    return Workspace(shutil.copytree(two_weeks.root, tmp_path / "released"))


@pytest.fixture(scope="session")
def encoder_weeks(tmp_path_factory, encoder_base):
    from support.weeks import encoder_week, second_week
    from support.workspaces import run_stages

    run_stages(workspace := encoder_week(tmp_path_factory.mktemp("encoder-weeks"), encoder_base))
    second_week(workspace)
    run_stages(workspace)
    return workspace


@pytest.fixture
def encoded(encoder_weeks, tmp_path):
    """As `released`, with encoders."""
    from deciderflow.api import Workspace

    return Workspace(shutil.copytree(encoder_weeks.root, tmp_path / "encoded"))


@pytest.fixture(params=["sqlite", "postgres"])
def any_store(request, monkeypatch):
    """Runs a test on both kinds of review store."""
    if request.param == "postgres":
        from support.review import new_database

        monkeypatch.setenv("DECIDERFLOW_STORE_URL", new_database())


@pytest.fixture(scope="session")
def prefect_server():
    """For flows that run in the test's own process."""
    from prefect.testing.utilities import prefect_test_harness

    with prefect_test_harness(server_startup_timeout=300):
        yield
