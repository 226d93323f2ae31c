"""The daemon's work. Stages meet only in the store, and never import each other."""
