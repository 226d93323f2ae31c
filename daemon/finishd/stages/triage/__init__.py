"""From endings to verdicts: find each job's logs, read them as their owner, ask the model."""
