"""The Prefect flow and its deployment, and how they drive DVC."""
