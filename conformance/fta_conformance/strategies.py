"""Cases drawn by Hypothesis."""

import math

import numpy as np
from hypothesis import strategies as st

from .cases import LAYOUTS, Case, critical, numpy_type
from .oracle import Settings


@st.composite
def settings(draw: st.DrawFn) -> Settings:
    low, span = draw(st.floats(-100, 100)), draw(st.floats(0.01, 100))
    low, tiles = round(low, draw(st.integers(0, 17))), draw(st.integers(1, 64))
    in_tiles = st.integers(0, 6).map(lambda n: n / 2) | st.floats(0.001, 8)
    eta = draw(st.none() | in_tiles.map(lambda n: n * span / tiles))
    return Settings(low, low + span, tiles, eta, draw(st.sampled_from(["paper", "continuous"])))


@st.composite
def cases(draw: st.DrawFn, dtypes: tuple[str, ...]) -> Case:
    t, dtype = draw(settings()), draw(st.sampled_from(dtypes))
    low, high, _, eta = t.of(0)
    shape = tuple(draw(st.lists(st.integers(1, 4), min_size=1, max_size=3)))
    number = st.sampled_from(critical(t, dtype)) | st.floats(low - 2 * eta, high + 2 * eta)
    values = draw(st.lists(number, min_size=math.prod(shape), max_size=math.prod(shape)))
    return Case(
        (t,),
        tuple(np.array(values).astype(numpy_type(dtype)).astype(float).tolist()),
        shape,
        dtype,
        closed=draw(st.sampled_from([None, None, None, "both", "left"])),
        axis=draw(st.integers(-len(shape), len(shape) - 1)),
        layout=draw(st.sampled_from(("contiguous", *LAYOUTS))),
    )
