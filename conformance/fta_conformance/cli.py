"""Check every backend's outputs and gradients against the oracle, bit for bit."""

import argparse
import dataclasses
import json
import multiprocessing
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from .checks import Result
from .suite import run_framework
from .targets import TARGETS, Target

CHECKS = "outputs", "slopes", "gradients", "products"


def run(targets: Sequence[Target]) -> list[Result]:
    """Run the targets, each framework in a process of its own."""
    groups: dict[str, list[str]] = {}
    for target in targets:
        groups.setdefault(target.framework, []).append(target.name)
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        return [result for results in pool.map(_isolated, groups.values()) for result in results]


def _isolated(names: list[str]) -> list[Result]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        try:
            return process.submit(run_framework, names).result()
        except Exception as error:  # a crash, or a framework that is installed but broken
            return [Result(name, "failed", f"{type(error).__name__}: {error}") for name in names]


def matrix(results: Sequence[Result]) -> str:
    """A row per target, with the number of cases that passed each check, then the failures."""
    width = max(len(result.name) for result in results)
    lines = [f"{'target':{width}}" + "".join(f"{check:>11}" for check in CHECKS)]
    for r in results:
        cells = ["FAILED" if c == r.failed_check else r.checks.get(c, "-") for c in CHECKS]
        note = f"skipped: {r.reason}" if r.status == "skipped" else r.status
        lines.append(f"{r.name:{width}}" + "".join(f"{cell:>11}" for cell in cells) + f"  {note}")
    lines += [f"\n{r.name}: {r.reason}\n{r.snippet}" for r in results if r.status == "failed"]
    counts = (f"{sum(r.status == s for r in results)} {s}" for s in ("passed", "failed", "skipped"))
    return "\n".join([*lines, "", ", ".join(counts)])


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m fta_conformance",
        description=__doc__,
        epilog="NAME is a target, the start of its name (torch, keras-jax), cpu or gpu.",
    )
    names = {"action": "extend", "nargs": "+", "default": [], "metavar": "NAME"}
    parser.add_argument("--list", action="store_true", help="print the targets' names")
    parser.add_argument("--only", help="run only these targets", **names)  # type: ignore[arg-type]
    parser.add_argument("--require", help="fail if these are skipped", **names)  # type: ignore[arg-type]
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here too")
    args = parser.parse_args(arguments)
    for name in args.only + args.require:
        if not any(target.matches(name) for target in TARGETS):
            parser.error(f"no target matches {name!r}; --list shows them")
    if args.json and (args.json.is_dir() or not args.json.parent.is_dir()):
        parser.error(f"cannot write {args.json}: it must be a file in a folder that exists")

    wanted = args.only + args.require if args.only else ["cpu", "gpu"]
    targets = [target for target in TARGETS if any(map(target.matches, wanted))]
    if args.list:
        print("\n".join(target.name for target in targets))
        return 0
    required = {target.name for target in targets if any(map(target.matches, args.require))}
    results = run(targets)
    for result in results:
        if result.status == "skipped" and result.name in required:
            result.status, result.reason = "failed", f"required, but {result.reason}"
    print(matrix(results))
    if args.json:
        args.json.write_text(json.dumps([dataclasses.asdict(r) for r in results], indent=2) + "\n")
    return int(any(result.status == "failed" for result in results))
