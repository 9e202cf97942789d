"""The user's files as checked records in train, validation and test."""
