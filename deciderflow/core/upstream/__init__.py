"""What is read from decider-ai's source and its training script."""
