"""The versions, the champion and the challenger. Nothing else writes them."""
