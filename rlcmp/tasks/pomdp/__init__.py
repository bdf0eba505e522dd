"""Cassandra's `.pomdp` format."""
