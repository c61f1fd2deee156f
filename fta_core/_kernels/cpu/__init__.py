"""The CPU kernels, which Numba compiles from the reference. Start at `activation.tiles`."""
