"""Which runs to make, making them in parallel, and their results on disk."""
