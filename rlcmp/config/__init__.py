"""From a file to a checked config, and the catalog of what it can name."""
