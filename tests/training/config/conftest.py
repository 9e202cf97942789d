import shutil

import pytest

from deciderflow.core.workspace import Workspace
from support.upstream import hollow_base
from support.workspaces import run_stages, sample_workspace


@pytest.fixture(scope="package")
def inspected(tmp_path_factory):
    root = tmp_path_factory.mktemp("inspected")
    hollow_base(root / "raw")
    hollow_base(root / "released", {"layout": "chat", "isolated_levels": True})
    run_stages(sample_workspace(root, "raw"), last="fetch_script")
    return root


@pytest.fixture
def workspace(inspected, tmp_path):
    """Ready for validate_params, with the bases `raw` and `released`."""
    return Workspace(shutil.copytree(inspected, tmp_path / "workspace"))
