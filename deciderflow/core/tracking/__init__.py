"""MLflow: the history of runs and the model registry."""
