"""Change values in params.yaml, and keep the user's comments and layout."""

import io

from ruamel.yaml import YAML
from ruamel.yaml.util import load_yaml_guess_indent

from deciderflow.core.files import write_text
from deciderflow.core.params.given import Overrides
from deciderflow.core.workspace import Workspace


def edit_params(workspace: Workspace, values: Overrides) -> None:
    """By `section.key`."""
    text, yaml, written = workspace.params_file.read_text(encoding="utf-8-sig"), YAML(), io.StringIO()
    _, indent, offset = load_yaml_guess_indent(text)
    yaml.preserve_quotes, yaml.width = True, 10**6
    yaml.indent(sequence=indent, offset=offset)
    params = yaml.load(text)
    for key, value in values.items():
        section, name = key.split(".")
        params[section] = params.get(section) or {}
        params[section][name] = value
    yaml.dump(params, written)
    write_text(workspace.params_file, written.getvalue())
