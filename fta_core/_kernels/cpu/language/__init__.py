"""What kernels are written in: vectors, loads and stores, loops and branches."""
