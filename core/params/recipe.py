"""The `recipe` section."""

from typing import Literal

from pydantic import Field

from deciderflow.core.files import Frozen


class RecipeParams(Frozen):
    url: str = Field(
        "https://raw.githubusercontent.com/Mapika/decider/main/scripts/train.sh",
        pattern=r"^https?://\S+$",
        description="The upstream training script. It is read, never run.",
    )
    sha256: str | None = Field(None, pattern=r"^[0-9a-fA-F]{64}$", description="Refuse a script with another hash.")
    mode: Literal["full", "delta"] | None = Field(None, description="Take that recipe's values as defaults.")
