"""Leaks stop a run, honest predictors do not, and `predict` checks each input."""

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

from pcr_study.cohorts.importing import import_cohort
from pcr_study.cohorts.simulation import simulate_cohort
from pcr_study.features.leaks import restating_columns, twin_rows
from pcr_study.features.predictors import usable_features
from pcr_study.pipeline.check import check_cohort
from pcr_study.pipeline.clinical import clinical_models, feature_models
from pcr_study.pipeline.evaluation import evaluate
from pcr_study.pipeline.final_fits import save_final_models
from pcr_study.pipeline.opening import open_study
from pcr_study.pipeline.predicting import predict
from pcr_study.pipeline.report.tables import gain_table
from pcr_study.pipeline.study.folder import write_record
from pcr_study.simulate.patients import simulate_patients


def cohort_of(folder, patients, **features):
    (folder / "features").mkdir(parents=True, exist_ok=True)
    patients.to_csv(folder / "patients.csv")
    for name, table in features.items():
        table.to_csv(folder / f"features/{name}.csv")
    return folder


def measurements(patients, seed=0):
    values = np.random.default_rng(seed).lognormal(0, 0.3, (len(patients), 12))
    return pd.DataFrame(values, patients.index).add_prefix("x")


@pytest.fixture
def patients():
    return simulate_patients(90)[0]


@pytest.mark.parametrize("kind", ["continuous", "two mistakes", "text", "blanks"])
def test_a_column_that_restates_the_outcome_is_named(tmp_path, patients, kind):
    table = measurements(patients)
    is_pcr = patients["pcr"] == 1
    nearly = is_pcr ^ (np.arange(90) < 2)
    table["m7"] = {
        "continuous": table["x0"] + 9 * is_pcr,
        "two mistakes": nearly.astype(int),
        "text": nearly.map({True: "none left", False: "some"}),
        "blanks": table["x0"].mask(is_pcr),
    }[kind]
    (problem,) = check_cohort(cohort_of(tmp_path, patients, mri=table))[0]
    assert "m7 all but restates" in problem
    assert not check_cohort(tmp_path, ["clinical.allow_columns=m7"])[0]


def test_an_added_clinical_column_is_checked_too(tmp_path, patients):
    cohort_of(tmp_path, patients)
    assert not check_cohort(tmp_path)[0]
    assert "mr_score all but" in check_cohort(tmp_path, ["clinical.extra_columns=mr_score"])[0][0]


@pytest.mark.parametrize(
    ("size", "columns", "auc_090"), [(60, 5, True), (200, 5, True), (14, 500, False)]
)
def test_strong_predictors_and_lucky_noise_pass(size, columns, auc_090):
    labels = pd.Series(np.arange(size) % 3 == 0).astype(int)
    shift = 1.81 if auc_090 else 0
    alarms = 0
    for seed in range(20):
        noise = np.random.default_rng(seed).normal(size=(size, columns))
        table = pd.DataFrame(noise).add(shift * labels, axis=0)
        alarms += len(restating_columns(table, labels)) + len(twin_rows(table))
    assert alarms <= 1


def test_one_patient_under_two_ids_is_named_and_shared_zeros_are_not(tmp_path, patients):
    table = measurements(patients)
    table.iloc[:3] = 0
    table.iloc[9] = table.iloc[4]
    (problem,) = check_cohort(cohort_of(tmp_path, patients, mri=table))[0]
    assert "values: SIM0-0005 = SIM0-0010." in problem


def test_a_rescaled_copy_of_a_scan_is_the_same_scan(tmp_path):
    simulate_cohort(tmp_path / "cohort", patients=2, modalities=["dce"], jobs=1)
    first, second = sorted(tmp_path.glob("cohort/scans/*/dce.nii.gz"))
    image = sitk.ReadImage(first)
    copy = sitk.GetImageFromArray(sitk.GetArrayFromImage(image) * 1.7 + 3, isVector=False)
    copy.CopyInformation(image)
    sitk.WriteImage(copy, second)
    assert "same scan as SIM0-0001" in " ".join(check_cohort(tmp_path / "cohort", jobs=1)[0])


def test_a_half_filled_split_stops_the_run(tmp_path, patients):
    cohort_of(tmp_path, patients.assign(split=["test"] * 20 + [None] * 70))
    assert "other 70 are blank" in check_cohort(tmp_path)[0][0]
    assert not check_cohort(tmp_path, ["evaluation.scheme=cross_validation"])[0]


def test_a_sequence_is_no_visit():
    names = [
        "T2w_mean",
        "T2-weighted entropy",
        "t2_signal_ratio",
        "T2* median",
        "T1_glcm_Contrast",
        "size_T2",
        "T2_size",
    ]
    table = pd.DataFrame(dict.fromkeys(names, np.arange(9.0)))
    assert list(usable_features("mri", table, pd.Series([0, 1] * 4 + [0]))[0]) == names[:5]
    with_baseline = table.assign(T0_glcm_Contrast=table["size_T2"])
    assert "T1_glcm_Contrast" in usable_features("mri", with_baseline, pd.Series([0, 1]))[1]


def test_one_receptor_is_no_baseline(tmp_path, patients):
    cohort_of(tmp_path, patients.drop(columns="her2"), mri=measurements(patients))
    study = open_study(tmp_path, tmp_path / "out", overrides=["evaluation.repeats=1"], jobs=1)
    results = evaluate(study, clinical_models(study) + feature_models(study))
    refused = [
        each.model.name for each in results if "HER2 status is not given" in (each.reason or "")
    ]
    assert refused == ["receptors", "mri + receptors"]
    assert "Gain over receptors" not in gain_table(study)


def test_the_trials_real_tables_raise_no_alarm(data, tmp_path):
    for trial in ("ispy1", "ispy2"):
        import_cohort(trial, [data / f"clinical/{trial}_tcia"], tmp_path / trial)
        assert not check_cohort(tmp_path / trial)[0]


@pytest.fixture(scope="module")
def score(tmp_path_factory):
    """Scores new patients, whose tables `change` may alter, with a clinical and a feature model."""
    home = tmp_path_factory.mktemp("inputs")
    patients = simulate_patients(90)[0]
    cohort = cohort_of(home / "cohort", patients, mri=measurements(patients))
    study = open_study(cohort, home / "results", overrides=["evaluation.repeats=1"], jobs=1)
    models = clinical_models(study) + feature_models(study)
    evaluate(study, models)
    save_final_models(study, models)
    write_record(study.out, {"status": "finished"})

    def scored(change=lambda patients, table: {"patients": patients, "mri": table}):
        new = simulate_patients(20, seed=1)[0].drop(columns=["pcr", "mr_score"])
        folder = cohort_of(tmp_path_factory.mktemp("new"), **change(new, measurements(new, 1)))
        return predict(study.out, folder, folder / "out", jobs=1).set_index("model")

    return scored


@pytest.mark.parametrize("factor", [1000, 10, 0.001])
def test_a_column_in_other_units_gives_no_probability(score, factor):
    found = score(
        lambda patients, table: {"patients": patients, "mri": table.assign(x3=table["x3"] * factor)}
    )
    assert (
        found.loc["mri", "probability"].isna().all()
        and found.loc["mri", "note"].str.contains("x3 is").all()
    )
    assert found.loc["clinical", "probability"].notna().all()


def test_neither_a_file_s_name_nor_a_category_s_case_matters(score):
    def change(patients, table):
        return {
            "patients": patients.assign(race=patients["race"].str.upper()),
            "export_2027": table,
        }

    plain = score()
    assert plain["probability"].notna().all()
    pd.testing.assert_frame_equal(score(change), plain)


def test_a_new_category_is_noted(score):
    found = score(lambda patients, table: {"patients": patients.assign(histology="Other")})
    assert found.loc["clinical", "note"].str.contains("training lacked in histology").all()
