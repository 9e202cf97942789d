"""One package for each stage of dvc.yaml. Each has a `stage` module whose `run(workspace)` does the work."""
