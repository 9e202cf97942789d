import tomllib

from packaging.requirements import Requirement
from packaging.version import Version

from support import CHECKOUT


def test_torch_is_allowed_up_to_the_release_that_is_tested():
    needed = map(Requirement, tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"])
    (allowed,) = (requirement.specifier for requirement in needed if requirement.name == "torch")
    pins = dict(line.split("==") for line in (CHECKOUT / "constraints.txt").read_text().splitlines() if "==" in line)
    tested = Version(pins["torch"])
    assert tested in allowed and f"{tested.major}.{tested.minor + 1}" not in allowed
