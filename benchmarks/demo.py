"""What a user waits for: the demo, its notebooks opened by hand, I-SPY2's tables and a wide table."""

import json
import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import nbclient
import nbformat
import numpy as np
import pandas as pd
from common import DATA, command, report, seconds

from pcr_study.cohorts.importing import import_cohort
from pcr_study.data.tables import read_table

STUDY = Path(__file__).parents[1] / "nbs/study"


def timed(folder, *arguments):
    run = command(*arguments)
    return seconds(lambda: subprocess.run(run, cwd=folder, check=True, capture_output=True), 1)


def demo(folder):
    total = timed(folder)
    stages = json.loads((folder / "results/demo/run.json").read_text())["stages"]
    parts = {
        method: sum(stage["seconds"] for name, stage in stages.items() if name[0] == digit)
        for method, digit in {"TopoTxR": "1", "PD-DWI": "2", "QUS": "3"}.items()
    }
    parts["the rest"] = total - sum(parts.values())
    report(
        "The demo",
        f"{total:.0f} s: " + ", ".join(f"{name} {time:.0f}" for name, time in parts.items()),
    )
    report("An unchanged rerun", f"{timed(folder):.1f} s")
    report("--help", f"{timed(folder, '--help'):.2f} s")


def by_hand(folder):
    """Each notebook of the demo as it is, with its examples, in a kernel of its own."""
    results = folder / "results/demo"
    fits = set(results.glob("cache/fit/*"))
    times = []
    for path in sorted(results.glob("notebooks/*.ipynb")):
        notebook = nbformat.read(STUDY / path.name, 4)
        times.append(seconds(lambda each=notebook: nbclient.execute(each, cwd=folder), 1))
    report("A study notebook by hand", f"{min(times):.0f} to {max(times):.0f} s")
    report("Models that they fit again", len(set(results.glob("cache/fit/*")) - fits))


def tables(folder):
    import_cohort("ispy2", [DATA / "clinical/ispy2_tcia"], folder / "ispy2")
    report("A run on I-SPY2's tables", f"{timed(folder, 'run', 'ispy2', '--out', 'two'):.0f} s")
    wide = folder / "wide.csv"
    values = np.random.default_rng(0).normal(size=(200, 20_000))
    pd.DataFrame(values).add_prefix("x").rename("p{}".format).to_csv(wide, index_label="patient_id")
    report("Reading a table of 200 × 20,000", f"{seconds(lambda: read_table(wide)):.1f} s")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        os.environ["NUMBA_CACHE_DIR"] = f"{name}/compiled"  # empty, as after installing
        for benchmark in (tables, demo, by_hand):
            benchmark(Path(name))
