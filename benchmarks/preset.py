"""`--preset paper` from the scans to the saved models, at 256³. Only the training is cut short."""

import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from common import command, report

from pcr_study.cohorts.simulation import simulate_cohort

SHORTENED = [
    "cnn.epochs=1",
    "cnn.candidates=1",
    "evaluation.folds=2",
    "evaluation.shuffles=1",
    "masking.ablation_kept=[]",
    "masking.ablation_dilation=[]",
]


def main():
    with TemporaryDirectory() as folder:
        cohort, out = Path(folder, "cohort"), Path(folder, "results")
        simulate_cohort(cohort, patients=26)
        settings = [word for setting in SHORTENED for word in ("--set", setting)]
        start = time.perf_counter()
        subprocess.run(
            command("run", cohort, "--out", out, "--preset", "paper", *settings), check=True
        )
        report(
            "26 simulated patients with all three modalities",
            f"{(time.perf_counter() - start) / 60:.0f} min",
        )
        report("Models evaluated", len(pd.read_csv(out / "tables/gains.csv")))
        report("Models saved", len(list(out.glob("models/*.npz"))))


if __name__ == "__main__":
    main()
