"""Compare the gradient of `tile_position`'s edges with the oracle's, summed in float64."""

import numpy as np

from . import oracle
from .cases import Case, numpy_type
from .checks import Mismatch, Run

ROUNDINGS = 5  # in one term: two differences, two divisions and a product, in any order


def verify_edges(case: Case, run: Run, *_: object) -> list[str]:
    dtype = numpy_type(case.dtype)
    edges, z = np.array(case.edges, dtype), case.z
    grad = np.random.default_rng(0).standard_normal(z.shape).astype(dtype)
    pulled = run(case, [z, edges], [grad])[1]
    if not pulled:  # the library has no autodiff
        return []

    want, size, count = np.zeros((3, *edges.shape))
    for index in np.ndindex(z.shape):
        feature, incoming = index[case.axis], float(grad[index])
        slopes = oracle.edge_slopes(float(z[index]), edges[feature].tolist())
        for edge, slope in slopes.items():
            want[feature, edge] += incoming * slope
            # Autodiff gets the left edge's term as a difference, of two terms up to this size.
            size[feature, edge] += abs(incoming * sum(slopes.values()))
            count[feature, edge] += 1
    got, bound = pulled[0][1], (count + ROUNDINGS) * float(np.finfo(dtype).eps) * size
    if (got.shape, got.dtype) != (edges.shape, dtype):
        raise Mismatch("gradients", case, f"the edges' gradient is {got.dtype} {got.shape}")
    if wrong := np.flatnonzero(~(abs(got - want) <= bound)).tolist():
        found = f"got {got.flat[wrong[0]]}, expected {want.flat[wrong[0]]}"
        raise Mismatch("gradients", case, f"gradient of the edges: {found} at index {wrong[0]}")
    return ["gradients"]
