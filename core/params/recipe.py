"""The `recipe` section."""

from typing import Literal

from pydantic import Field

from deciderflow.core.files import Frozen


class RecipeParams(Frozen):
    url: str = Field(
        "https://raw.githubusercontent.com/Mapika/decider/main/scripts/train.sh",
        description="The upstream training script. It is read, never run.",
    )
    mode: Literal["full", "delta"] | None = Field(None, description="Take that recipe's values as defaults.")
