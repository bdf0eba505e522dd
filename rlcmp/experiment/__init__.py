"""From a checked config to stored results: planning, tuning, training and scoring."""
