"""`--preset paper` from the scans to new patients. `benchmarks/preset.py` does it at 256³."""

import json

import pandas as pd

from pcr_study.cohorts.simulation import simulate_cohort
from pcr_study.pipeline.predicting import predict
from pcr_study.pipeline.runner import run_study

SHORTENED = [
    "evaluation.folds=2", "evaluation.shuffles=1", "cnn.grid=cohort", "cnn.max_voxels=2000",
    "cnn.epochs=1", "cnn.candidates=2", "masking.ablation_kept=[]", "masking.ablation_dilation=[]",
    "baselines.trees=5", "boosting.trees=10", "networks.max_sets=1", "networks.hidden=2",
]  # fmt: skip


def test_the_papers_preset_runs_from_scans_to_predictions(tmp_path):
    cohort, out = tmp_path / "cohort", tmp_path / "results"
    simulate_cohort(cohort, patients=16)
    patients = pd.read_csv(cohort / "patients.csv").drop(columns=["mr_score", "rfs_days"])
    patients.assign(pcr=[0, 1] * 8).to_csv(cohort / "patients.csv", index=False)
    report = run_study(cohort, out, preset="paper", overrides=SHORTENED).read_text()

    settings = json.loads((out / "run.json").read_text())["settings"]
    assert settings["masking"]["region"] == "whole" and settings["qus"]["min_snr_db"] == 0
    gains = pd.read_csv(out / "tables/gains.csv").set_index("Model")
    assert gains.loc[["topotxr/TopoTxR", "qus/ANN", "fusion/all methods"], "n"].eq(16).all()
    # The published min_child_weight allows no split in so few patients.
    assert "pddwi/PD-DWI T0-T2 gave one probability for everyone" in report
    assert "DeLong p" not in pd.read_csv(out / "tables/pddwi_tests.csv")

    scored = predict(out, cohort, tmp_path / "new", jobs=1)
    assert scored["probability"].between(0, 1).all() and scored["trained_on"].all()
