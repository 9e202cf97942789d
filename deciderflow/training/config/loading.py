"""Moved to core.params."""

from deciderflow.core.params.checks import check_params, given_params
from deciderflow.core.params.given import parse_assignments

__all__ = ["check_params", "given_params", "parse_assignments"]
