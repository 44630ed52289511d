"""A table that times each job on a small and a large input."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

HEADER = "| What |" + " Input | Wall s | CPU s | Peak MB |" * 2 + "\n" + "|---" * 9 + "|"


def cpu_of_children() -> float:
    return os.times().children_user + os.times().children_system


def command(*words: object) -> partial:
    line = [sys.executable, "-m", "denox", *map(str, words)]
    return partial(subprocess.run, line, stdout=subprocess.DEVNULL, check=True)


def row(name: str, jobs: Mapping[str, Callable[[], object]]) -> str:
    """`jobs` are under the sizes of their inputs. Each runs in a process of its own.

    Linux counts a process's peak memory from that of its parent, so small peaks are overstated.
    """
    cells = [name]
    for size, job in jobs.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            cells += [size, *process.submit(_measure, job).result()]
    return f"| {' | '.join(cells)} |"


def _measure(job: Callable[[], object]) -> list[str]:
    who = resource.RUSAGE_CHILDREN if getattr(job, "func", None) is subprocess.run else resource.RUSAGE_SELF
    start, before = time.perf_counter(), resource.getrusage(who)
    job()
    seconds, after = time.perf_counter() - start, resource.getrusage(who)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return [f"{seconds:.2f}", f"{cpu:.2f}", f"{after.ru_maxrss / 1024:.0f}"]
