"""The logs that globs find, where those are users' files, as with HTCondor."""
