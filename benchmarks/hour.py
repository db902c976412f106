"""A whole default run on 162 simulated scans of 60 × 256 × 256, from an empty cache."""

import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from common import command, report, seconds

from pcr_study.cohorts.simulation import simulate_cohort


def measured_run(title, cohort, out, *options):
    """Run a cohort, and report its time and disk space beside the forecast."""
    run = command("run", cohort, "--out", out, *options)
    total = seconds(lambda: subprocess.run(run, check=True, capture_output=True), 1)
    record = json.loads((out / "run.json").read_text())
    disk = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    forecast = record["forecast"]
    report(
        title,
        f"{total / 60:.1f} min and {disk / 1e6:.0f} MB; forecast "
        f"{sum(forecast['seconds'].values()) / 60:.1f} min and {forecast['bytes'] / 1e6:.0f} MB",
    )
    return record


def main():
    with TemporaryDirectory() as name:
        cohort, out = Path(name, "cohort"), Path(name, "results")
        simulate_cohort(cohort, patients=162, seed=7, modalities=["dce"], full_size=True)
        record = measured_run("162 patients", cohort, out)
        for stage, took in record["stages"].items():
            report(stage, f"{took['seconds']:.0f} s")
        scores = pd.read_csv(out / "tables/scores.csv")
        aucs = scores.query("protocol == 'held_out' and metric == 'auc'").set_index("model")[
            "value"
        ]
        for model in ("TopoTxR", "topology summaries", "MRI"):
            report(f"AUC of {model}", f"{aucs[model]:.2f}")


if __name__ == "__main__":
    main()
