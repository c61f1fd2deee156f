"""``python -m benchmarks [SUITE ...]`` prints the tables of docs/benchmarks.md."""

import argparse
import os

from . import (
    activation,
    against_relu,
    blas,
    bypasses,
    derivatives,
    dqn,
    drift,
    edges,
    exports,
    forgetting,
    fused,
    in_jax,
    paths,
    tables,
    training,
)
from .measure import isolated, markdown

SUITES = {
    "torch": activation.in_torch,
    "memory": activation.memory,
    "per-feature": activation.per_feature,
    "numpy": activation.in_numpy,
    "jax": in_jax.activation,
    "tensorflow": activation.in_tensorflow,
    "xla": activation.in_xla,
    "fused": fused.speed,
    "fused-memory": fused.memory,
    "tiles": fused.against_tiles,
    "relu": against_relu.in_torch,
    "survey-torch": against_relu.survey_torch,
    "survey-jax": against_relu.survey_jax,
    "survey-tensorflow": against_relu.survey_tensorflow,
    "paths": paths.speed,
    "edges": edges.in_torch,
    "edges-tensorflow": edges.on_tensorflow,
    "edges-jax": edges.on_jax,
    "keras-fused": fused.in_keras,
    "jax-fused": in_jax.fused,
    "training-torch": training.in_torch,
    "training-tensorflow": training.on_tensorflow,
    "training-fused-adam": training.on_tensorflow_fused,
    "training-jax": training.on_jax,
    "training-keras-torch": training.on_torch,
    "derivatives-torch": derivatives.in_torch,
    "derivatives-jax": derivatives.in_jax,
    "derivatives-tensorflow": derivatives.on_tensorflow,
    "keras-onnx": exports.keras_to_onnx,
    "keras-tflite": exports.keras_to_tflite,
    "torch-onnx": exports.torch_to_onnx,
    "online": training.online,
    "tables-regression": tables.regression,
    "tables-classification": tables.classification,
    "tables-speed": tables.speed,
    "drift-speed": drift.speed,
    "bypasses": bypasses.speed,
    "dqn": dqn.speed,
    "forgetting": forgetting.speed,
}
SEVERAL_TABLES = {"drift": drift.errors}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    known = [*SUITES, *SEVERAL_TABLES]
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(known))
    names = parser.parse_args().suites or known
    if unknown := set(names) - set(known):
        parser.error(f"unknown suite {', '.join(unknown)}; choose from {', '.join(known)}")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    with blas.fastest_in_new_processes():
        for name in names:
            if name in SUITES:
                found = {SUITES[name].__doc__ or name: isolated(SUITES[name])}
            else:
                found = isolated(SEVERAL_TABLES[name])
            for title, rows in found.items():
                print(markdown(rows, title), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
