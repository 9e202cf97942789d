"""What the installed decider-ai needs and offers."""
