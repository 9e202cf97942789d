"""A sentence encoder and word features, under a head for each question."""
