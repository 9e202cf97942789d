import shutil
import zipfile

from support import CHECKOUT
from support.commands import command

FOLDERS = ("api", "cli", "core", "flows", "models", "stages")
TEMPLATES = (
    "py.typed",
    "dvc.yaml",
    "params.yaml",
    "prefect.yaml",
    "data/tickets.csv",
    "data/test_tickets.csv",
    "data/README.md",
)


def test_the_wheel_holds_the_source_tree_and_nothing_else(tmp_path):
    source = tmp_path / "source"  # a copy, since building writes beside pyproject.toml
    for folder in (*FOLDERS, "data", "tests"):
        shutil.copytree(CHECKOUT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for path in CHECKOUT.iterdir():
        if path.is_file():
            shutil.copy(path, source)
    files = [path for folder in FOLDERS for path in (source / folder).rglob("*") if path.is_file()]
    expected = {*TEMPLATES, *(path.relative_to(source).as_posix() for path in files)}

    command(source, "python -c 'from setuptools.build_meta import build_wheel; build_wheel(\"..\")'")
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert shipped == {f"deciderflow/{name}" for name in expected}
