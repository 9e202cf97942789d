"""One checked configuration, and an input file for each later stage."""

import logging

from deciderflow.core.findings import announce, verdict
from deciderflow.core.formats.inputs import Library, Recipe
from deciderflow.core.params.given import Overrides
from deciderflow.core.workspace import Workspace
from deciderflow.training.config import configure

log = logging.getLogger(__name__)


def run(workspace: Workspace, overrides: Overrides | None = None) -> None:
    library, recipe = Library.read(workspace.out / "library.json"), Recipe.read(workspace.out / "recipe.json")
    config = configure(workspace, library, recipe, overrides)
    for stage, content in config.inputs.items():
        content.write(workspace.inputs(stage))
    config.settings.params.write(workspace.resolved_params)
    config.sources.write(workspace.inputs("sources"))
    log.info("%s", "\n".join(config.table(every_key=bool(workspace.dry_run))))
    announce(log, config.findings)
    log.info("The parameters are %s. The base is %s.", verdict(config.findings), config.base_description)
