"""Declaring and checking options, searches over them, and references to users' code."""
