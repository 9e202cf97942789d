"""Open a model's folder for answering. An encoder in ONNX needs nothing that trains."""

import json

from deciderflow.core.errors import UserError
from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.models.folder import ModelFolder
from deciderflow.models.scorer import Scorer


def open_scorer(folder: ModelFolder, device: str, thresholds: Thresholds | None = None) -> Scorer:
    """`thresholds` are those that its answers will be held to, if they are not the folder's own."""
    thresholds = thresholds or folder.thresholds
    try:
        if not folder.is_decoder:
            from deciderflow.models.encoder.scoring import EncoderScorer

            scorer: Scorer = EncoderScorer.open(folder, device, None)
        else:
            from deciderflow.models.kinds import kind_of

            scorer = kind_of(folder).open_scorer(folder, device, thresholds=thresholds)
    except Exception as problem:
        # The libraries that read weights and tokenizers have errors of their own, or raise the plainest.
        library = type(problem).__module__.partition(".")[0] in ("safetensors", "safetensors_rust", "onnxruntime")
        if not (library or type(problem) in (Exception, FileNotFoundError, json.JSONDecodeError)):
            raise
        raise UserError(f"{folder.path} is damaged ({problem}). Restore it, or export it again.") from None
    if scorer.guard is None and thresholds and thresholds.min_familiarity is not None:
        raise UserError(f"The thresholds in {folder.path} need its guard, whose files are missing. Export it again.")
    return scorer
