"""The upstream training script, kept in the workspace and read as data."""

from pydantic import ValidationError

from deciderflow.core.formats.inputs import Recipe
from deciderflow.core.params.given import Overrides, read_given
from deciderflow.core.params.sections import RecipeParams
from deciderflow.core.upstream.script import obtain_script
from deciderflow.core.workspace import Workspace


def run(workspace: Workspace, overrides: Overrides | None = None, *, refresh: bool = False) -> None:
    try:
        params = RecipeParams.model_validate(read_given(workspace, overrides).values.get("recipe", {}))
    except ValidationError:
        script = None  # validate_params tells this mistake together with the others
    else:
        script = obtain_script(workspace.root, params, refresh)
    Recipe(script=script).write(workspace.out / "recipe.json")
