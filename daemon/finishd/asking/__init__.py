"""`finishd why` and the Python API: answers that need no daemon, config or rights."""
