"""Watch the output of running jobs for stalls."""
