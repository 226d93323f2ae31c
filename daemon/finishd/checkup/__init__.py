"""What `finishd init` finds on this host, and what `finishd doctor` finds wrong with it."""
