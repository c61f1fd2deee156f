"""Forward + backward of FTA and the next linear layer through torch, in float32, with η = δ."""

from typing import Any

from .measure import Rows, Step, peak_bytes, race

SIZES = [(64, 64, 20, 4), (256, 256, 20, 256), (1024, 256, 64, 256)]
TILES = 4, 8, 16, 32, 64, 128, 256


def steps(
    batch: int, d: int, k: int, out: int, eta: float = 1, peer: bool = True, bag: bool = False
) -> dict[str, Step]:
    """``eta`` is in tiles."""
    import torch

    from fta_adapters.torch import FTALinear

    from .peers import torch_formula
    from .torch_peers import Bag

    torch.manual_seed(0)
    torch.compiler.reset()
    z, grad = (torch.randn(batch, d) / 2).requires_grad_(), torch.randn(batch, out)
    fused = FTALinear(d, out, -1, 1, k, eta * 2 / k)
    tiled, linear = fused.to_modules()

    def step(model: Any, owner: torch.nn.Module) -> Step:
        inputs = z, *owner.parameters()
        return lambda: torch.autograd.grad(model(z), inputs, grad)

    contenders = {
        "FTALinear": step(fused, fused),
        "FTA + Linear": step(lambda z: linear(tiled(z)), linear),
    }
    if peer:
        formula = torch_formula(fused.tiling)  # type: ignore[arg-type]
        compiled = torch.compile(lambda z: linear(formula(z)), dynamic=False)
        contenders["compiled formula + Linear"] = step(compiled, linear)
    if bag:
        contenders["embedding_bag"] = step(Bag(fused), fused)
    return contenders


def speed() -> Rows:
    """batch, d, k, out; µs"""
    return {str(size)[1:-1]: race(steps(*size, bag=True)) for size in SIZES}


def memory() -> Rows:
    """batch, d, k, out; peak MB"""
    size = SIZES[-1]
    return {str(size)[1:-1]: {name: peak_bytes(step) / 1e6 for name, step in steps(*size).items()}}


def against_tiles() -> Rows:
    """k at batch 4096, d 64, out 64; µs"""
    from matplotlib.figure import Figure

    rows = {str(k): race(steps(4096, 64, k, 64), rounds=3) for k in TILES}
    figure = Figure(figsize=(6, 3.8), layout="constrained")
    axes = figure.subplots()
    for name in rows["4"]:
        axes.loglog(TILES, [row[name] / 1000 for row in rows.values()], "o-", label=name)
    axes.set_xticks(TILES, list(rows))
    axes.xaxis.minorticks_off()
    axes.set(
        xlabel="tiles k", ylabel="forward + backward, ms", title="batch 4096, d = 64, out = 64"
    )
    axes.legend()
    figure.savefig("time-against-tiles.png", dpi=110)
    return rows


def in_keras() -> Rows:
    """TensorFlow graph: batch, d, k, out; µs"""
    import keras
    import tensorflow as tf

    from fta_adapters.keras import FTADense, FTALayer

    def step(batch: int, d: int, out: int, *layers: keras.Layer) -> Step:
        model = keras.Sequential([keras.Input((d,)), *layers])
        z, grad = tf.random.normal((batch, d)) / 2, tf.random.normal((batch, out))

        @tf.function
        def both(z: Any, grad: Any) -> Any:
            with tf.GradientTape() as tape:
                tape.watch(z)
                y = model(z)
            return y, tape.gradient(y, [z, *model.trainable_weights], grad)

        return lambda: both(z, grad)

    return {
        f"{batch}, {d}, {k}, {out}": race(
            {
                "FTADense": step(batch, d, out, FTADense(out, -1, 1, k)),
                "FTALayer + Dense": step(
                    batch, d, out, FTALayer(-1, 1, k), keras.layers.Dense(out)
                ),
            }
        )
        for batch, d, k, out in [*SIZES, (256, 256, 20, 4)]
    }
