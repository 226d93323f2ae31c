"""Look at verdicts together, and find outages and bad nodes."""
