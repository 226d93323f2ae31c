"""Corrections, the rules drafted from them, and judging stored attempts again."""
