"""The README.md of a model's folder. It holds no text of any record."""

import re
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from deciderflow.core.formats.evidence import Evidence
from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.data.tables.table import State
from deciderflow.models.calls import serve_commands
from deciderflow.models.folder import ModelFolder
from deciderflow.models.kinds import kind_of


def render_card(
    folder: ModelFolder,
    shown_as: str,
    state: State,
    evidence: Evidence | None = None,
    thresholds: Thresholds | None = None,
    notes: Sequence[str] = (),
) -> str:
    """For the model in `folder`, which the calls name as `shown_as`. `state` is `data.state`."""
    return TEMPLATES.get_template("card.md.jinja").render(
        lineage=folder.own_lineage,
        config=folder.config,
        pools=folder.architecture.get("ends_in_pooling_layer"),
        has_questions=bool(folder.questions),
        serving=kind_of(folder).serving_calls(folder, shown_as),
        commands=serve_commands(folder, shown_as, state),
        notes=notes,
        evidence=evidence,
        thresholds=thresholds,
        titles=evidence.baseline_titles if evidence else {},
        stock=folder.is_decoder,
        facts=kind_of(folder).describe_training(folder.own_lineage),
    )


def _as_text(text: str) -> str:
    """Users' words, never read as Markdown or HTML. An underscore inside a word is no markup."""
    return re.sub(r"([\\`*\[\]<>|&~#$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split()))


TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
TEMPLATES.filters["text"] = _as_text
