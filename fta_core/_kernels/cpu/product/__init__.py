"""The kernels of the fused product and its gradients. `linear` plans them."""
