"""Generated jobs over a real trace of node faults. docs/simulation.md has the assumptions."""
