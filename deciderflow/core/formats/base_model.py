"""A base model, pinned to one revision, and how its prompts are written."""

from pathlib import Path

from pydantic import JsonValue

from deciderflow.core.errors import DISK_REMEDIES, TransientError, UserError
from deciderflow.core.files import Frozen
from deciderflow.core.questions import Layout
from deciderflow.core.workspace import user_path

# No pickled weights and no code: loading a model runs nothing from its repository.
TEXT_FILES = ["*.json", "*.jinja", "*.txt", "tokenizer.model", "*_Pooling/config.json", "*_Dense/config.json"]
WEIGHT_FILES = ["model*.safetensors", "vision/*", "*_Dense/model.safetensors"]


class Base(Frozen):
    name: str
    is_folder: bool
    revision: str  # the Hub's commit, or a hash of the folder
    decider_config: dict[str, JsonValue] | None  # None: a raw base, never trained as a decision model
    kind: str = "decoder"

    @property
    def public_name(self) -> str:
        """Without the path of this machine."""
        return Path(self.name).name if self.is_folder else self.name

    def folder(self, root: Path, *, weights: bool = True) -> Path:
        """Where its files are, after downloading any that the cache lacks. `root` is the workspace."""
        if self.is_folder:
            return user_path(root, self.name)
        from huggingface_hub import snapshot_download
        from huggingface_hub.errors import HfHubHTTPError
        from huggingface_hub.utils.tqdm import tqdm

        class LateBar(tqdm):
            """Shows nothing where the cache has the files."""

            def __init__(self, *arguments: object, **options: object) -> None:
                super().__init__(*arguments, **options | {"delay": 2})  # type: ignore[no-untyped-call]

        patterns = TEXT_FILES + WEIGHT_FILES if weights else TEXT_FILES
        try:
            return Path(
                snapshot_download(self.name, revision=self.revision, allow_patterns=patterns, tqdm_class=LateBar)
            )
        except Exception as error:  # the Hub's client lets its HTTP library's errors through, and that library varies
            if isinstance(error, OSError) and error.errno in DISK_REMEDIES:
                raise
            if isinstance(error, HfHubHTTPError) and (status := error.response.status_code) in (401, 403, 404):
                raise UserError(
                    f"model.base: the Hub refuses {self.name} at {self.revision[:12]} (HTTP {status}). For a gated or "
                    "private model, accept its terms and run `hf auth login`. If that revision is gone, delete its "
                    "entry from bases.lock.json."
                ) from None
            raise TransientError(f"model.base: could not download {self.name} ({error}). Check the network.") from None


class Conventions(Frozen):
    """How a model's prompts are written. A model answers well only under those that it was trained with."""

    layout: Layout = "state_first"
    max_state_tokens: int = 1536
    chat: bool = False
    isolated_levels: bool = False
    neutralize_none: bool = False
