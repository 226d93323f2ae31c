"""The HTCondor logs that globs find, which are users' files."""
