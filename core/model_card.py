"""The README.md of a model's folder. It holds no text of any record."""

import json
import re
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from deciderflow.core.evidence import BASELINE_TITLES, Evidence
from deciderflow.core.prompts import CONFIG_FILE
from deciderflow.core.serving import QUESTIONS_FILE, serving_calls
from deciderflow.core.thresholds import Thresholds
from deciderflow.core.training_record import Lineage


def render_card(
    folder: Path, shown_as: str, evidence: Evidence | None = None, thresholds: Thresholds | None = None
) -> str:
    """For the model in `folder`, which the calls name as `shown_as`. Give both kinds of evidence, or neither."""
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters["text"] = _as_text
    return templates.get_template("model_card.md.jinja").render(
        lineage=Lineage.read(folder / "lineage.json"),
        config=json.loads((folder / CONFIG_FILE).read_bytes()),
        pools=json.loads((folder / "config.json").read_bytes()).get("ends_in_pooling_layer"),
        has_questions=(folder / QUESTIONS_FILE).exists(),
        serving=serving_calls(folder, shown_as),
        evidence=evidence,
        thresholds=thresholds,
        titles=BASELINE_TITLES,
    )


def _as_text(text: str) -> str:
    """Users' words, never read as Markdown or HTML. An underscore inside a word is no markup."""
    return re.sub(r"([\\`*\[\]<>|&~#$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split()))
