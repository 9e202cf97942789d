"""The report, with the gate's verdict at its top."""

import html
from collections.abc import Sequence
from pathlib import Path

from deciderflow.core.artifacts.evidence import VERDICT_PLACE


def with_verdict(report: Path, sentences: Sequence[str], *, accepted: bool) -> str:
    text = html.escape(" ".join(sentences).replace("`", ""))
    banner = (
        f'<p class="{"released" if accepted else "loss"}"><b>{"Released" if accepted else "Rejected"}.</b> {text}</p>'
    )
    return VERDICT_PLACE.sub(lambda _: banner, report.read_text(encoding="utf-8"), count=1)
