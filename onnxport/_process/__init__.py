"""Child processes, and the environments whose interpreters they run in."""
