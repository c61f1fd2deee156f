"""Find the jobs that a folder still lacks, and run them in parallel."""

import contextlib
import multiprocessing
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import joblib
from tqdm import tqdm

from . import environments, jobs, store
from .config import DQN
from .jobs import Job
from .suites import Setup

BAR = "{desc} {percentage:3.0f}%|{bar}| {elapsed} spent, {remaining} left"


class Running(NamedTuple):
    results: Iterator[store.Result]  # as jobs finish
    send: Callable[[float | None], Any]  # progress, from any worker
    receive: Callable[[], float | None]


def plan(
    folder: Path, setups: Sequence[Setup], seeds: Sequence[int], agents: Sequence[str] = ()
) -> list[Job]:
    """The jobs left to do, longest first. Whatever would stop them raises a ValueError now."""
    known = list(dict.fromkeys(setup.agent for setup in setups))
    if unknown := [agent for agent in agents if agent not in known]:
        raise ValueError(f"unknown agent {unknown[0]}; choose from {', '.join(known)}")
    for config in {s.config.env: s.config for s in setups if isinstance(s.config, DQN)}.values():
        environments.make(config).close()

    stored, todo = store.load(folder), []
    for setup in dict.fromkeys(setups):
        missing = list(seeds)
        if old := stored.get((setup.task, setup.agent)):
            where = f"{setup.agent} on {setup.task} in {folder}"
            store.refuse_mixing(where, old["config"], store.describe(setup.config))
            missing = sorted(set(seeds).difference(store.seeds_of(old)))
        if setup.agent in (agents or known):
            size = jobs.stack_size(setup)
            todo += [Job(setup, missing[i : i + size]) for i in range(0, len(missing), size)]
    return sorted(todo, key=lambda job: -job.cost)


def run(folder: Path, todo: Sequence[Job], workers: int, cluster: str | None = None) -> None:
    """Only this process writes results, so a cluster needs no shared disk."""
    folder.mkdir(parents=True, exist_ok=True)
    total = sum(job.cost for job in todo)
    with (
        _on_cluster(todo, cluster) if cluster else _on_this_machine(todo, workers) as running,
        tqdm(total=total, desc=f"0/{len(todo)} jobs", bar_format=BAR, smoothing=0) as bar,
    ):

        def listen() -> None:
            for cost in iter(running.receive, None):
                bar.update(min(cost, total - bar.n))

        listener = threading.Thread(target=listen, daemon=True)
        listener.start()
        try:
            for done, result in enumerate(running.results, 1):
                store.save(folder, result)
                bar.set_description_str(f"{done}/{len(todo)} jobs")
        finally:
            running.send(None)
            listener.join()


@contextlib.contextmanager
def _on_this_machine(todo: Sequence[Job], workers: int) -> Iterator[Running]:
    # If this process is killed, the pipe breaks, and that stops the workers.
    reader, writer = multiprocessing.Pipe(duplex=False)

    def results() -> Generator[store.Result]:
        parallel = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1)
        yield from parallel(joblib.delayed(jobs.run)(job, writer.send) for job in todo)

    with reader, writer, contextlib.closing(results()) as finished:
        yield Running(finished, writer.send, reader.recv)


@contextlib.contextmanager
def _on_cluster(todo: Sequence[Job], address: str) -> Iterator[Running]:
    # Not through joblib, which runs jobs here if the cluster has only one thread so far.
    import distributed

    with distributed.Client(address, timeout=10) as client:
        queue = distributed.Queue()
        futures = [client.submit(partial(jobs.run, job, queue.put), pure=False) for job in todo]
        results = (future.result() for future in distributed.as_completed(futures))
        yield Running(results, queue.put, queue.get)
