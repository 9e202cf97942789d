"""What the installed decider-ai needs and offers, and a fingerprint of each stage's code."""

import logging
from importlib import metadata, util
from pathlib import Path

from deciderflow.core.errors import UserError
from deciderflow.core.findings import announce, warning
from deciderflow.core.upstream import Library
from deciderflow.core.workspace import Workspace
from deciderflow.stages.inspect_library.fingerprints import fingerprints
from deciderflow.stages.inspect_library.readme import models_table, training_section
from deciderflow.stages.inspect_library.reliance import missing_names
from deciderflow.stages.inspect_library.source import Source

log = logging.getLogger(__name__)
REMEDY = "Run `pip install decider-ai==1.10.0`, the release that deciderflow is tested with."


def run(workspace: Workspace) -> None:
    distribution, source = installed()
    library = inspect(distribution, source)
    library.write(workspace.out / "library.json")
    log.info("decider-ai %s, torch %s", library.version, library.torch or "not found")
    parts = {"options": library.options, **library.facts, "models": library.models, "training": library.training}
    if absent := [name for name, found in parts.items() if not found]:
        announce(log, [warning(f"Not found in decider-ai {library.version}: {', '.join(absent)}.")])
    if missing := missing_names(source):
        raise UserError(f"decider-ai {library.version} lacks what deciderflow uses: {', '.join(missing)}. {REMEDY}")


def installed() -> tuple[metadata.Distribution, Source]:
    distribution, package = _distribution("decider-ai"), util.find_spec("decider")
    if distribution is None or package is None or package.origin is None:
        raise UserError(f"decider-ai is not installed. {REMEDY}")
    return distribution, Source(Path(package.origin).parents[1])


def inspect(distribution: metadata.Distribution, source: Source) -> Library:
    readme = distribution.read_text("METADATA") or ""
    torch = _distribution("torch")
    return Library(
        version=distribution.version,
        torch=torch.version if torch else None,
        options=source.options(),
        facts=source.facts(),
        models=models_table(readme),
        training=training_section(readme),
        code=fingerprints(distribution.version),
    )


def _distribution(name: str) -> metadata.Distribution | None:
    return next(iter(metadata.distributions(name=name)), None)
