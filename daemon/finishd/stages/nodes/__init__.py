"""Drain bad nodes, and notice when they are returned."""
