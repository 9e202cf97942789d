"""States as vectors. An encoder answers from them, and either kind's guard compares them."""
