import shutil
import zipfile

from support import CHECKOUT
from support.commands import command


def test_the_wheel_holds_the_source_tree_and_nothing_else(tmp_path):
    source = tmp_path / "source"  # a copy, since building writes beside pyproject.toml
    litter = shutil.ignore_patterns("__pycache__", ".*")
    for folder in ("deciderflow", "flows", "stages", "data", "tests"):
        shutil.copytree(CHECKOUT / folder, source / folder, symlinks=True, ignore=litter)
    for path in CHECKOUT.iterdir():
        if path.is_file():
            shutil.copy(path, source)
    followed = shutil.copytree(source / "deciderflow", tmp_path / "followed")
    expected = {path.relative_to(followed).as_posix() for path in followed.rglob("*") if path.is_file()}
    assert {"flows/pipeline.py", "stages/train.py", "templates/dvc.yaml", "templates/data/tickets.csv"} < expected

    command(source, "python -c 'from setuptools.build_meta import build_wheel; build_wheel(\"..\")'")
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert shipped == {f"deciderflow/{name}" for name in expected}
