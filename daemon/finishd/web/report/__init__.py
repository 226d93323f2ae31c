"""The failures report. It reads every message of its period, so another process works it out."""
