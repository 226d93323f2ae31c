"""The restart stage: verdicts in; restarts, decisions and outcomes out."""
