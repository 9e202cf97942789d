"""Stored MLmodel files name this module, and MLflow calls `_load_pyfunc` in it."""

from deciderflow.serving.pyfunc import ReleasedModel as _load_pyfunc

__all__ = ["_load_pyfunc"]
