"""`--preset paper`, asked another question, from the scans to new patients.

`benchmarks/preset.py` runs the preset at 256³.
"""

import json
import re

import pandas as pd
import pytest

from pcr_study.cohorts.simulation import simulate_cohort
from pcr_study.pipeline.predicting import predict
from pcr_study.pipeline.runner import run_study

QUESTION = """
[cohort]
where = { histology = "idc" }
[outcome]
column = "rcb_class"
positive = ["0", "I"]
name = "RCB 0 or I"
"""
SETTINGS = [
    "evaluation.harmonise=site", "evaluation.subgroups=age",
    "evaluation.folds=2", "evaluation.shuffles=1", "cnn.grid=cohort", "cnn.max_voxels=2000",
    "cnn.epochs=1", "cnn.candidates=2", "masking.ablation_kept=[]", "masking.ablation_dilation=[]",
    "baselines.trees=5", "boosting.trees=10", "networks.max_sets=1", "networks.hidden=2",
]  # fmt: skip


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    cohort = tmp_path_factory.mktemp("preset") / "cohort"
    simulate_cohort(cohort, patients=18)
    patients = pd.read_csv(cohort / "patients.csv").drop(columns=["pcr", "mr_score"])
    patients["RCB class"] = ["0", "II", "I", "III"] * 4 + ["unknown", "0"]
    patients["histology"] = ["IDC"] * 17 + ["ILC"]
    patients.to_csv(cohort / "patients.csv", index=False)
    plain = (cohort / "study.toml").read_text()
    (cohort / "study.toml").write_text(plain + QUESTION)
    report = run_study(cohort, cohort.parent / "results", preset="paper", overrides=SETTINGS)
    (cohort / "study.toml").write_text(plain)
    return report.parent


def test_the_preset_runs_every_paper_and_flags_its_constant_trees(out):
    settings = json.loads((out / "run.json").read_text())["settings"]
    assert settings["masking"]["region"] == "whole" and settings["qus"]["min_snr_db"] == 0
    gains = pd.read_csv(out / "tables/gains.csv").set_index("Model")
    imaging = gains.loc[["topotxr/TopoTxR", "qus/ANN", "fusion/all methods"]]
    assert imaging[["n", "Paired n", "Paired n, volume"]].eq(16).all(axis=None)
    # The published min_child_weight allows no split in so few patients.
    assert "“PD-DWI, to T2” gave one probability for everyone" in (out / "report.html").read_text()
    assert "DeLong p" not in pd.read_csv(out / "tables/pddwi_tests.csv")


def test_every_method_table_and_sentence_follows_the_question(out):
    page = re.sub('src="[^"]*"', "", (out / "report.html").read_text())
    assert "RCB 0 or I" in page and "pCR" not in page
    assert not [path.name for path in out.glob("tables/*") if "pCR" in path.read_text()]
    predictions = pd.read_csv(out / "tables/predictions.csv")
    methods = {"clinical", "volume", "topotxr", "pddwi", "qus", "fusion"}
    assert set(predictions["method"]) == methods and set(predictions["outcome"]) == {"rcb_class"}
    assert predictions.groupby("patient_id")["label"].mean().tolist() == [1, 0] * 8
    flow = pd.read_csv(out / "tables/flow.csv").query("patient_id == 'SIM0-0018'")
    assert set(flow["status"]) == {"excluded: histology is not idc"}


def test_the_saved_models_bring_their_question_to_new_patients(out, tmp_path):
    said = []
    scored = predict(out, out.parent / "cohort", tmp_path, jobs=1, tell=said.append)
    assert scored["patient_id"].nunique() == 17 and "1 patient(s) are left out" in said[0]
    assert scored["probability"].between(0, 1).all() and set(scored["outcome"]) == {"rcb_class"}
