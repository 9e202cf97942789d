"""A frozen encoder, as the baseline that a costlier model has to beat, and as its teacher."""

from collections.abc import Sequence
from dataclasses import replace

from deciderflow.core.formats.base_model import Base
from deciderflow.core.workspace import Workspace
from deciderflow.data.records import Record, fixed_questions
from deciderflow.models.scorer import Scorer
from deciderflow.stats.probabilities import Logits


def fit_baseline(
    workspace: Workspace,
    base: Base,
    records: Sequence[Record],
    unlabelled: Sequence[Record],
    max_state_tokens: int,
    device: str,
) -> tuple[Scorer, list[Record], list[Logits]]:
    """On those decisions of the records whose questions are fixed. Also gives those, with held-out logits."""
    from deciderflow.models.encoder.fitting import fit_heads
    from deciderflow.models.encoder.scoring import EncoderScorer
    from deciderflow.models.sentences.embedder import base_embedder

    fixed, embedder = fixed_questions(workspace).questions, base_embedder(workspace, base, max_state_tokens, device)
    records = [
        replace(record, decisions=[decision for decision in record.decisions if decision.id in fixed])
        for record in records
    ]
    fitted = fit_heads(embedder, fixed, records, held_out=len(records), unlabelled=unlabelled)
    return EncoderScorer(embedder, fitted.heads, {}), list(records), fitted.held_out
