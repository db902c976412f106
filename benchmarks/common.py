"""What the benchmarks share: the public data, timing, and a table of results."""

import os
import time
from pathlib import Path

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


def report(measure, value):
    print(f"| {measure} | {value} |", flush=True)
