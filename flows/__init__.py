"""The Prefect flows and deployments, and how they drive DVC."""
