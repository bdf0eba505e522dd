"""What makes small models fast on a CPU. It leans on JAX's internals, and `switch` turns it off."""
