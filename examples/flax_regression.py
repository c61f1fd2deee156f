"""FTA in Flax needs no adapter: `fta` takes JAX arrays."""

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from fta_core import Tiling, fta

TILING = Tiling(-3, 3, tiles=20)


class Network(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.hidden = nnx.Linear(1, 16, rngs=rngs)
        self.head = nnx.Linear(16 * TILING.tiles, 1, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.head(fta(self.hidden(x), TILING))


@nnx.jit
def step(model: Network, optimizer: nnx.Optimizer, x: jax.Array, y: jax.Array) -> jax.Array:
    loss, grads = nnx.value_and_grad(lambda model: jnp.mean((model(x) - y) ** 2))(model)
    optimizer.update(model, grads)
    return loss


x = jnp.linspace(-2, 2, 256)[:, None]
model = Network(nnx.Rngs(0))
optimizer = nnx.Optimizer(model, optax.adam(3e-3), wrt=nnx.Param)
for _ in range(300):
    loss = step(model, optimizer, x, jnp.sin(3 * x))
print(f"Squared error: {loss:.4f}")
