"""Time contenders fairly on a noisy machine, and measure peak memory."""

import ctypes
import multiprocessing
import re
import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

Step = Callable[[], Any]
Rows = dict[str, dict[str, float]]


def race(steps: Mapping[str, Step], rounds: int = 5, seconds: float = 0.15) -> dict[str, float]:
    """Median microseconds per call. Contenders take turns, so that noise reaches them alike."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for step in steps.values():
        step()  # compile
    for _ in range(rounds):
        for name, step in steps.items():
            time.sleep(0.02)  # let the previous contender's threads stop spinning
            laps: list[float] = []
            end = time.perf_counter() + seconds
            while (start := time.perf_counter()) < end:
                step()
                laps.append(time.perf_counter() - start)
            times[name].append(statistics.median(laps))
    return {name: statistics.median(laps) * 1e6 for name, laps in times.items()}


def in_turns(timers: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """The median of five turns, for contenders that time themselves."""
    turns = [{name: timer() for name, timer in timers.items()} for _ in range(5)]
    return {name: statistics.median(turn[name] for turn in turns) for name in timers}


def peak_bytes(step: Step) -> int:
    """How far one warm call raises the resident memory of this process (Linux only)."""
    step()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _status("VmRSS")
    step()
    return _status("VmHWM") - before


def _status(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024


def isolated(function: Callable[..., Any], *args: Any) -> Any:
    """Call ``function`` in a new process, away from other frameworks' threads and allocators."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def markdown(rows: Mapping[str, Mapping[str, float]], corner: str) -> str:
    """A table of figures, each other contender followed by its ratio to the first."""
    columns = list(dict.fromkeys(name for row in rows.values() for name in row))
    lines = [[corner, *columns], ["---"] * (len(columns) + 1)]
    for label, row in rows.items():
        ours = row[columns[0]]
        if "%" in corner or "error" in corner:  # scores, whose ratio says nothing
            digits = ".2f" if "%" in corner else ".2g"
            lines.append([label, *(format(row[c], digits) for c in columns)])
            continue
        cells = [f"{row[c]:,.0f} ({row[c] / ours:.2f}×)" if c in row else "" for c in columns[1:]]
        lines.append([label, f"{ours:,.0f}", *cells])
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)
