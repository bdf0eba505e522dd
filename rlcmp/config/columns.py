"""The names that result tables take for themselves, and that no option can have."""

RUN_COLUMNS = ("task", "method", "phase", "seed", "trial", "step", "score", "diverged")
"""The first columns of `runs.csv`."""
RUNG = "rung"
"""The next, if any tuning was adaptive: 0 for a short run, and 1 for a full one."""
