"""What is done with real traffic: audits, drift, and the next labels. The commands and the flows share it."""
