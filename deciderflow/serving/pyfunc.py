"""A released version as an MLflow pyfunc."""

from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException

from deciderflow.core.errors import UserError
from deciderflow.core.tracking.mlflow_internals import serve_csv_as_text
from deciderflow.models.folder import ModelFolder
from deciderflow.serving.model import load, plain


class ReleasedModel:
    def __init__(self, folder: str) -> None:
        if not ModelFolder(Path(folder)).is_model:
            raise UserError(
                "This store lists the version without its model, which holds vectors of the training texts. "
                "To send it here, set `tracking.log_text: true` in its workspace, and run `deciderflow run`."
            )
        self._model = load(folder)
        serve_csv_as_text()

    def predict(self, model_input: Any, params: Any = None) -> list[dict[str, Any]]:
        """MLflow hands JSON over as a data frame or as arrays, by the request's form."""
        try:
            records = plain(model_input)
            if isinstance(records, dict) and records and all(isinstance(column, list) for column in records.values()):
                records = [dict(zip(records, values, strict=True)) for values in zip(*records.values(), strict=True)]
            answered = self._model.predict(records)
        except UserError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        return [
            {"version": self._model.version, "answers": {name: answer._asdict() for name, answer in answers.items()}}
            for answers in answered
        ]
