"""The ways in: the command line, the Prefect flow and its deployment."""
