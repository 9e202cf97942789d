from collections.abc import Callable, Mapping

from deciderflow.core.files import Frozen
from deciderflow.core.workspace import Workspace


class Forgotten(Frozen):
    pass


def forget(workspace: Workspace, where: Mapping[str, str], confirm: Callable[[str], bool] | None) -> Forgotten:
    raise NotImplementedError
