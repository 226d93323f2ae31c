"""Files that users control, and the processes in which they are read."""
