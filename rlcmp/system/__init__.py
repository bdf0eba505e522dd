"""The machine and its files: cores, memory, caches, safe writing, and whose code failed."""
