"""Parameters, stored formats, errors and tracking."""
