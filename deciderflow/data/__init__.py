"""The user's files as checked records, in splits."""
