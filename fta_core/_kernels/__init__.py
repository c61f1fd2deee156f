"""Fused kernels. Each needs an optional compiler, which loads at first use."""
