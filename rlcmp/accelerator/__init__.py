"""What differs on a GPU or TPU, where a kernel's launch costs more than its arithmetic."""
