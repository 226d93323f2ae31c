"""Step 1: from a log's bytes to the lines that a rule or a marker matches."""
