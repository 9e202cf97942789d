"""One file for each stage of dvc.yaml, entered by its `run(workspace)`."""
