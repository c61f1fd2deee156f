"""JAX arrays. Start at `backend`."""
