"""Where endings come from: schedulers' logs, job output and slurmdbd."""
