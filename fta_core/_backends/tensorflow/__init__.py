"""TensorFlow tensors. Start at `backend`."""
