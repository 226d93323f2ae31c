"""Endings from Slurm jobs' own output, for those who cannot read the scheduler's logs."""
