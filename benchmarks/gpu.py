"""GPU conformance, then checks that only a real card can make, then timings.

Run ``python -m benchmarks.gpu --json gpu.json`` from a source tree; it needs no install.
"""

import argparse
import dataclasses
import json
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .measure import isolated, markdown


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--json", type=Path, default=Path("gpu.json"), metavar="FILE")
    path = parser.parse_args().json
    root = Path(__file__).parent.parent
    sys.path[1:1] = [str(root / "adapters"), str(root / "conformance")]
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

    from fta_conformance import cli
    from fta_conformance.libraries import Unavailable
    from fta_conformance.targets import TARGETS

    from . import gpu_checks, gpu_timings

    results = cli.run([target for target in TARGETS if target.gpu])
    print(cli.matrix(results), flush=True)
    report: dict[str, Any] = {"conformance": [dataclasses.asdict(r) for r in results]}
    statuses = [result.status for result in results]
    parts: dict[str, Callable[[], Any]] = gpu_checks.PARTS | gpu_timings.PARTS
    for name, part in parts.items():
        try:
            report[name] = {"status": "passed", "result": isolated(part)}
        except Unavailable as error:
            report[name] = {"status": "skipped", "reason": str(error)}
        except Exception:
            report[name] = {"status": "failed", "reason": traceback.format_exc()}
        statuses.append(report[name]["status"])
        print(f"{name}: {statuses[-1]} {report[name].get('reason', '')}", flush=True)
        if timings := (report[name].get("result") or {}).get("microseconds"):
            print(markdown(timings, f"{name}, µs"), flush=True)
        path.write_text(json.dumps(report, indent=2) + "\n")  # after each part, in case one hangs
    return int("failed" in statuses or "passed" not in statuses)


if __name__ == "__main__":
    sys.exit(main())
