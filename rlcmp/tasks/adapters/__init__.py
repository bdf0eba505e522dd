"""Tasks from other libraries."""
