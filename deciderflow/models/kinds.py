"""The kinds of model, by their name in `model.kind`."""

from deciderflow.models.decoder import kind as decoder
from deciderflow.models.encoder import kind as encoder
from deciderflow.models.folder import ModelFolder
from deciderflow.models.interface import Kind

KINDS: dict[str, Kind] = {"decoder": decoder, "encoder": encoder}


def kind_of(folder: ModelFolder) -> Kind:
    """A model that deciderflow did not train is read as stock decider-ai reads it."""
    return KINDS[folder.lineage.model.kind if folder.lineage else "decoder"]
