"""torch tensors. Start at `backend`."""
