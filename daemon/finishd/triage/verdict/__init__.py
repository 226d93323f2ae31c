"""Step 4: from a root cause to a verdict."""
