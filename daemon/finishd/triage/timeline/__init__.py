"""Step 2: from matched lines to one timeline for each cycle."""
