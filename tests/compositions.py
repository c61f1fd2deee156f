"""Random compositions of a framework's transforms, to compare the default with the reference.

Every function here maps ``(z, weight)``, of shapes (2, 4, 3) and (6, 3), to an array like z.
Every transform maps such functions to another, so they nest in any order.
"""

import random

import numpy as np
from numpy.testing import assert_allclose

import fta_core as core
from fta_core import Tiling

# Of equal layouts, so that a mix-up of their tables would go unnoticed by any check of shapes.
SHARED = [Tiling(-1, 1, 6), Tiling(-2, 0.5, 6), Tiling(-1, 2, 6, ramp="continuous")]
PAIR = [Tiling(-1, 1, 3), Tiling(0, 2, 3)]
OWN = Tiling([-1, 0, -2], [1, 2, 2], 6, ramp="continuous")


def functions(xp, rng, impl):
    """Each public function, on a tiling and an axis drawn at random."""
    axis = rng.choice([-1, 0, 1])
    tiling = rng.choice([*SHARED, PAIR, OWN])
    on_axis = tiling if axis == -1 or tiling is not OWN else PAIR

    def fold(tiles, weight):
        """Tiles that are on a new axis, weighted back into the shape of z."""
        shape = [1] * 4
        shape[axis % 3 + 1] = size = tiles.shape[axis % 3 + 1]
        return xp.sum(tiles * xp.reshape(weight[:size, 0], shape), axis=axis % 3 + 1)

    def tiled(z):
        return core.fta(z, on_axis, axis, flatten=False, impl=impl)

    def wide(weight):
        return xp.concat([weight, -weight, weight * weight], axis=0)

    def product_vjp(z, weight):
        dz, dw = core.fta_matmul_vjp(z, wide(weight), z * z, tiling, impl)
        return dz + xp.sum(dw) / 9

    def ensemble(z, weight):
        return core.fta_matmul(z, xp.stack([wide(weight), wide(1 - weight)]), tiling, impl)

    def position(z, weight):
        edges = xp.stack([n - 2 + xp.sin(weight[n]) / 3 for n in range(5)], axis=1)
        return core.tile_position(z, edges if axis == -1 else edges[0], axis, impl=impl)

    return {
        "fta": lambda z, w: fold(tiled(z), w),
        "ta": lambda z, w: z * fold(core.ta(z, on_axis, "left", axis, False, impl), w),
        "fta_vjp": lambda z, w: core.fta_vjp(z, tiled(z * w[0, 0]), on_axis, axis, False, impl),
        "overflow": lambda z, w: fold(core.overflow(z, on_axis, axis, False), w),
        "fta_sparse": lambda z, w: z * xp.sum(core.fta_sparse(z, tiling, impl)[1][..., 1::2]) / 9,
        "fta_linear": lambda z, w: core.fta_linear(z, wide(w), w[1], tiling, impl),
        "fta_matmul": ensemble,
        "fta_matmul_vjp": product_vjp,
        "tile_position": position,
    }


def compose(xp, transforms, seed, impl, depth):
    """The seed's function, and its name. With no ``impl`` it is a control without FTA."""
    rng = random.Random(seed)

    def leaf(first):
        choices = functions(xp, rng, impl)
        name = list(choices)[seed % len(choices)] if first else rng.choice(list(choices))
        chosen = choices[name] if impl else lambda z, w: z * xp.sum(w)
        return lambda z, weight: xp.sin(chosen(z, weight)), name

    function, name = leaf(first=True)
    for kind in rng.choices(list(transforms), k=depth):
        (other, other_name), branches = leaf(first=False), kind in ("cond", "switch")
        function = transforms[kind](function, other) if branches else transforms[kind](function)
        name = f"{kind}({name}, {other_name})" if branches else f"{kind}({name})"
    return function, name


def assert_matches_the_reference(xp, asarray, transforms, seed, around=lambda f: f, depth=3):
    rng = np.random.default_rng(seed)
    z, weight = (asarray(rng.normal(size=shape)) for shape in [(2, 4, 3), (6, 3)])
    name = compose(xp, transforms, seed, None, depth)[1]

    def run(impl):
        return np.asarray(around(compose(xp, transforms, seed, impl, depth)[0])(z, weight))

    try:
        got, want = run("auto"), run("reference")
    except Exception as error:
        try:
            run(None)
        except Exception:  # the framework cannot nest these at all, so draw the same function anew
            return assert_matches_the_reference(xp, asarray, transforms, seed + 9000, around, depth)
        error.add_note(name)
        raise
    assert np.isfinite(want).all(), name
    assert_allclose(got, want, rtol=1e-9, atol=1e-9 * abs(want).max(), err_msg=name)
