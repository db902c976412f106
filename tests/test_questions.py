"""Any outcome, in any part of the cohort, within any groups."""

import numpy as np
import pandas as pd
import pytest
from test_evaluation import noise, study_of

from pcr_study.errors import InputError
from pcr_study.models.linear import logistic
from pcr_study.pipeline.check import check_cohort, find_limits
from pcr_study.pipeline.clinical import clinical_models, feature_models, receptor_model
from pcr_study.pipeline.evaluation import Model, evaluate
from pcr_study.pipeline.evaluation.sites import record_site_signal
from pcr_study.pipeline.report.subgroups import subgroup_tables
from pcr_study.pipeline.runner import run_study
from pcr_study.pipeline.study.ledger import recorded
from pcr_study.simulate.patients import simulate_patients
from pcr_study.stats.auc import auc

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("[outcome]\ncolumn = 'rbc'", "names the column 'rbc'"),
        ("[outcome]\ncolumn = 'race'", "is not yes or no"),
        ("[outcome]\ncolumn = 'race'\npositive = ['Martian']", "No patient has the outcome"),
        ("[cohort]\nwhere = { hr = 7 }", "No patient has hr = 7"),
        ("[cohort]\nwhere = { subtype = 'TN' }", "names the column 'subtype'"),
        ("[evaluation]\nsubgroups = ['bmi']", "names the column 'bmi'"),
        ("[evaluation]\nharmonise = 'scanner'", "names the column 'scanner'"),
    ],
)
def test_a_mistaken_question_gets_one_message(tmp_path, settings, message):
    simulate_patients(30)[0].to_csv(tmp_path / "patients.csv")
    (tmp_path / "study.toml").write_text(settings)
    (problem,) = check_cohort(tmp_path, jobs=1)[0]
    assert message in problem
    with pytest.raises(InputError, match=message):
        run_study(tmp_path, tmp_path / "out", jobs=1)


def test_the_outcomes_column_predicts_nothing(tmp_path):
    patients = simulate_patients(60)[0]
    (tmp_path / "features").mkdir()
    noise(patients, 1).assign(Grade=patients["grade"]).to_csv(tmp_path / "features/mine.csv")
    study = study_of(tmp_path, patients, "outcome.column=grade", "outcome.positive=3")
    assert study.labels().tolist() == (patients["grade"] == 3).tolist()
    models = [*clinical_models(study), *feature_models(study)]
    assert not any(name.lower() == "grade" for model in models for name in model.inputs)


def test_where_keeps_triple_negative_cancers(tmp_path):
    patients = simulate_patients(80)[0].astype({"her2": float})
    patients.iloc[0, patients.columns.get_indexer(["er", "pr", "her2"])] = 0, 0, np.nan
    study = study_of(tmp_path, patients, "cohort.where={hr = 0, her2 = 'negative'}")
    assert list(study.cohort.patients.index) == list(patients.query("er == 0 and her2 == 0").index)
    assert study.cohort.listed["exclude"].iloc[0] == "her2 is unknown"


def test_any_column_is_left_out_in_turn_and_blanks_are_counted(tmp_path):
    patients = simulate_patients(90)[0].assign(Dataset=["a", "b"] * 43 + [None] * 4)
    study = study_of(tmp_path, patients, "evaluation.scheme=site", "evaluation.group=dataset")
    (result,) = evaluate(study, receptor_model(study))
    folds = result.predictions.set_index("patient_id")["fold"]
    assert folds.groupby(patients["Dataset"]).agg(set).tolist() == [{0}, {1}]
    assert "4 patient(s) with an outcome have no Dataset" in find_limits(study)[-1]
    assert (recorded(study, "flow")["status"] == "no Dataset given").sum() == 4


def test_subgroups_and_the_challenges_disparity(tmp_path):
    patients = simulate_patients(300)[0].assign(split=["train", "test"] * 150)
    study = study_of(tmp_path, patients, "evaluation.subgroups=age,diameter_cm")
    (result,) = evaluate(study, receptor_model(study))
    table, disparities = subgroup_tables(study, {"receptors": result.predictions})
    scored = result.predictions.set_index("patient_id")
    bands = pd.cut(patients["age"], [0, 40, 50, 60, 70, 100])
    called = scored["probability"] >= scored["threshold"]
    rates = called.groupby([bands, scored["label"]], observed=True).mean().unstack()
    assert disparities.loc["receptors", "Age"] == pytest.approx((rates.max() - rates.min()).sum())
    youngest = table.set_index("Group").loc["to 40"]
    assert youngest["Sensitivity"].startswith(f"{rates.iloc[0][1]:.2f} (")
    assert youngest["Specificity"].startswith(f"{1 - rates.iloc[0][0]:.2f} (")
    assert table.query("Factor == 'Diameter_cm'")["n"].sum() == 150


def test_harmonising_removes_the_scanner_and_not_the_signal(tmp_path):
    patients = simulate_patients(200)[0].assign(site=["A", "B"] * 100)
    signal = noise(patients, 3, 1).add(patients["pcr"], axis=0)
    measured = signal.where(patients["site"] == "A", 2 * signal + 6, axis=0)
    found = {}
    for name, table, overrides in (
        ("one scanner", signal, []),
        ("two", measured, []),
        ("harmonised", measured, ["evaluation.harmonise=site"]),
    ):
        study = study_of(tmp_path / name, patients, *overrides)
        found[name] = auc(
            evaluate(study, [Model("mine", "x", table, logistic())])[0].predictions
        ).value
    assert found["two"] + 0.1 < found["harmonised"] == pytest.approx(found["one scanner"], abs=0.02)
    record_site_signal(study, "x", measured)
    before, after = recorded(study, "sites")[["Mean AUC", "Mean AUC, harmonised"]].iloc[0]
    assert before > 0.99 and after < 0.7


def test_harmonising_never_sees_a_held_out_outcome(tmp_path):
    patients = simulate_patients(80)[0].assign(split=["train"] * 50 + ["test"] * 30)
    flipped = patients.assign(
        pcr=patients["pcr"].where(patients["split"] == "train", 1 - patients["pcr"])
    )
    inputs = noise(patients, 3, 1).add(patients["pcr"], axis=0)
    first, second = (
        evaluate(
            study_of(tmp_path / name, table, "evaluation.harmonise=site"),
            [Model("mine", "x", inputs, logistic())],
        )[0].predictions
        for name, table in (("a", patients), ("b", flipped))
    )
    assert first["probability"].tolist() == second["probability"].tolist()
