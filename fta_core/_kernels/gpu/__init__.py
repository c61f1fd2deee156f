"""The GPU kernels: CUDA C for CuPy, and Triton for torch."""
