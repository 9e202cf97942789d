"""What the installed decider-ai needs and offers, and a fingerprint of each stage's code."""

import logging
from importlib import metadata

from deciderflow.core.errors import UserError
from deciderflow.core.findings import announce, warning
from deciderflow.core.fingerprints import fingerprints
from deciderflow.core.formats.inputs import Library
from deciderflow.core.upstream.library import REMEDY, Source, missing_names, models_table, training_section
from deciderflow.core.workspace import Workspace

log = logging.getLogger(__name__)


def run(workspace: Workspace) -> None:
    source = Source.installed()
    library = inspect(metadata.distribution("decider-ai"), source)
    library.write(workspace.out / "library.json")
    log.info("decider-ai %s, torch %s", library.version, library.torch or "not found")
    parts = {"options": library.options, **library.facts, "models": library.models, "training": library.training}
    if absent := [name for name, found in parts.items() if not found]:
        announce(log, [warning(f"Not found in decider-ai {library.version}: {', '.join(absent)}.")])
    if missing := missing_names(source):
        raise UserError(f"decider-ai {library.version} lacks what deciderflow uses: {', '.join(missing)}. {REMEDY}")


def inspect(distribution: metadata.Distribution, source: Source) -> Library:
    readme = distribution.read_text("METADATA") or ""
    torch = next(iter(metadata.distributions(name="torch")), None)
    return Library(
        version=distribution.version,
        torch=torch.version if torch else None,
        options=source.options(),
        facts=source.facts(),
        models=models_table(readme),
        training=training_section(readme),
        code=fingerprints(),
    )
