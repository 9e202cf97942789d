"""What the installed decider-ai needs and offers, and a fingerprint of each stage's code."""

import logging

from deciderflow.core.errors import UserError
from deciderflow.core.findings import announce, warning
from deciderflow.core.upstream.library import REMEDY, Source
from deciderflow.core.workspace import Workspace

log = logging.getLogger(__name__)


def run(workspace: Workspace) -> None:
    source = Source.installed()
    library = source.describe()
    library.write(workspace.out / "library.json")
    log.info("decider-ai %s, torch %s", library.version, library.torch)
    parts = {"options": library.options, **library.facts, "models": library.models, "training": library.training}
    if absent := [name for name, found in parts.items() if not found]:
        announce(log, [warning(f"Not found in decider-ai {library.version}: {', '.join(absent)}.")])
    if missing := list(source.missing_names()):
        raise UserError(f"decider-ai {library.version} lacks what deciderflow uses: {', '.join(missing)}. {REMEDY}")
