"""The kernels that work on tiles alone, with no weight. Start at `tiles`."""
