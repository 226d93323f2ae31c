"""Step 3: from a timeline to its root cause."""
