"""What the benchmarks share: the public data, timing, and a table of results."""

import os
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

DATA = Path(os.environ.get("PCR_STUDY_DATA", Path(__file__).parents[2] / "shared/data")).resolve()


def series(number):
    """The folder of one series of ISPY1_1002."""
    return next(DATA.glob(f"dce/ispy1_1002_tcia_dicom/*/*/{number}.0*"))


def seconds(function, repeats=3):
    """The shortest of some runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def over(function, cohorts, *arguments):
    """The mean of `function(seed, *arguments)` over this many seeds."""
    calls = (delayed(function)(seed, *arguments) for seed in range(cohorts))
    return np.mean(Parallel(-1)(calls), axis=0)


def in_fresh_process(function, *arguments):
    """The function's result, and the process's peak memory in bytes."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, arguments).result()


def peak_memory():
    # Unlike getrusage, this does not inherit the parent's peak.
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def _with_peak(function, arguments):
    return function(*arguments), peak_memory()


def command(*arguments):
    """A `pcr-study` command line."""
    return [str(Path(sys.executable).with_name("pcr-study")), *map(str, arguments)]


def report(measure, value):
    print(f"| {measure} | {value} |", flush=True)
