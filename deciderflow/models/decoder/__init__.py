"""A causal language model read at an answer slot, as decider-ai defines it."""
