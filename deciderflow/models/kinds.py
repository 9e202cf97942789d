"""The kinds of model, by their name in `model.kind`."""

from deciderflow.models.decoder import kind as decoder
from deciderflow.models.encoder import kind as encoder
from deciderflow.models.folder import ModelFolder
from deciderflow.models.interface import Kind

KINDS: dict[str, Kind] = {"decoder": decoder, "encoder": encoder}


def kind_of(folder: ModelFolder) -> Kind:
    return KINDS["decoder" if folder.is_decoder else "encoder"]
