"""`deciderflow search`: try settings within a budget, and name the best. It never reads the test set."""
