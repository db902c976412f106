"""What the study concludes, and whether its models deserve it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from statsmodels.stats.multitest import multipletests
from test_evaluation import noise, study_of

from pcr_study.cohorts.importing import import_cohort
from pcr_study.methods.qus.credit import credit
from pcr_study.methods.qus.tables import receptor_tests
from pcr_study.models.boosting import BoostedTrees
from pcr_study.models.linear import logistic, tuned_logistic
from pcr_study.models.saving import from_state, to_state
from pcr_study.models.tuning import CalibratedSearch, InnerFolds
from pcr_study.pipeline.clinical import feature_models, receptor_model, receptor_table
from pcr_study.pipeline.comparison import common_table
from pcr_study.pipeline.evaluation import Model, evaluate
from pcr_study.pipeline.evaluation.fusion import evaluate_fusion
from pcr_study.pipeline.evaluation.scores import headline_predictions
from pcr_study.pipeline.evaluation.standings import standings
from pcr_study.pipeline.final_fits import save_final_models
from pcr_study.pipeline.opening import open_study
from pcr_study.pipeline.report.tables import gain_table, paired_tests, paper_table
from pcr_study.pipeline.study.ledger import recorded
from pcr_study.pipeline.verdict import by_visit, verdict
from pcr_study.simulate.patients import simulate_patients
from pcr_study.stats.auc import auc, auc_difference
from pcr_study.stats.calibration import calibration_estimates

INNER = InnerFolds(3, 0)


def shifted(patients, shift, seed=0, columns=1):
    return noise(patients, columns, seed).add(shift * patients["pcr"], axis=0)


def test_a_pilot_table_leaves_the_verdict_on_ispy2_alone(data, tmp_path):
    import_cohort("ispy2", [data / "clinical/ispy2_tcia"], tmp_path / "cohort")
    primary = "features/mri_T2 + receptors"
    overrides = [f"evaluation.primary={primary}", "evaluation.repeats=1"]
    study = open_study(tmp_path / "cohort", tmp_path / "results", overrides=overrides, jobs=1)
    (model,) = (each for each in feature_models(study) if str(each.key) == primary)
    evaluate(study, [*receptor_model(study), model])
    before = verdict(standings(study), primary)[0]
    evaluate(study, [Model("features", "pilot", noise(model.inputs[:30], 3), logistic())])
    gain = gain_table(study).set_index("Model").loc[primary, "Gain over receptors"]
    assert verdict(standings(study), primary)[0] == before
    assert f"beats receptors: its gain in AUC is {gain} in 384 patients" in before
    assert common_table(headline_predictions(study))["n"].max() <= 30


def test_one_family_of_headline_models_decides_by_visit(tmp_path):
    patients = simulate_patients(150)[0]
    study = study_of(tmp_path, patients)
    late = Model("mine", "late", shifted(patients, 3), logistic(), latest_visit="T2")
    useless = [Model("mine", f"noise {n}", noise(patients, 2, n), logistic()) for n in (1, 2)]
    aside = replace(late, name="aside", headline=False)
    other_task = replace(late, outcome="response")
    baselines = [*receptor_model(study), *receptor_model(study, "response")]
    evaluate(study, [*baselines, replace(late, has_clinical=True), *useless, aside, other_task])
    found = standings(study)
    family = [each for each in found if each.gains and np.isfinite(each.gains["receptors"].holm_p)]
    gains = [each.gains["receptors"] for each in family]
    assert [each.key.name for each in family] == ["late", "noise 1", "noise 2"]
    expected = multipletests([gain.difference.p for gain in gains], method="holm")[1]
    assert [gain.holm_p for gain in gains] == pytest.approx(expected)
    assert [len(group) for group in by_visit(found).values()] == [3, 1]
    _, early, later = verdict(found, None)
    assert early.startswith("Before treatment (T0): None of 2 beat")
    assert later.startswith("With visits up to T2: 1 of 1 beat receptors: mine: late, to T2†, by")
    assert "in 150 patients" in later


def test_ultrasound_of_pure_noise_gets_no_credit_for_its_receptors(tmp_path):
    patients = simulate_patients(300)[0]
    study = study_of(tmp_path, patients)
    inputs = noise(patients, 3).join(receptor_table(study))
    evaluate(study, [*receptor_model(study), Model("qus", "ANN", inputs, logistic())])
    network = standings(study)[1]
    assert network.auc.low > 0.5 and "not shown to add" in credit([network], study.tasks)


def test_real_radiomics_do_not_drown_the_receptors(data, tmp_path):
    import_cohort("ispy1", [data / "clinical/ispy1_tcia"], tmp_path / "cohort")
    table = pd.read_csv(data / "features/ispy1_radmlbench/ISPY1.gz", index_col="ID")
    table.index = table.index.str.replace("-", "_")
    (tmp_path / "cohort/features").mkdir(exist_ok=True)
    table.drop(columns="Target").to_csv(tmp_path / "cohort/features/radiomics.csv")
    study = open_study(tmp_path / "cohort", tmp_path / "results", jobs=1)
    (model,) = (each for each in feature_models(study) if each.name == "radiomics + receptors")
    receptors, both = evaluate(study, [*receptor_model(study), model])
    gain = auc_difference(both.predictions, receptors.predictions)
    assert gain.n > 150 and gain.value > -0.02


def test_useless_features_cost_little_alone_and_in_fusion(tmp_path):
    costs = []
    for seed in range(8):
        patients = simulate_patients(100, seed, 0)[0]
        study = study_of(tmp_path / str(seed), patients)
        receptors = receptor_model(study)
        inputs = receptors[0].inputs.join(noise(patients, 200, seed + 50))
        joint = Model("features", "joint", inputs, tuned_logistic(200, INNER, 2), fused=False)
        members = [
            Model(name, "x", noise(patients, 5, [seed, ord(name)]), logistic()) for name in "abc"
        ]
        base, joined = evaluate(study, [*receptors, joint])
        stack = evaluate_fusion(study, [*receptors, *members])[-1]
        costs.append(
            [auc_difference(base.predictions, each.predictions).value for each in (joined, stack)]
        )
    assert np.mean(costs, axis=0).max() < 0.02


def test_each_model_says_which_features_it_chose(tmp_path):
    patients = simulate_patients(150)[0]
    study = study_of(tmp_path, patients)
    inputs = receptor_table(study).join(noise(patients, 60, 1))
    inputs["x7"] += 1.5 * patients["pcr"]
    inputs = inputs.rename(columns={"x7": f"distance:1:{patients.index[0]}"})
    evaluate(study, [Model("mine", "joint", inputs, tuned_logistic(60, INNER, 2))])
    chosen = recorded(study, "choices").set_index("feature")["chosen"]
    assert set(chosen.index[chosen == 5]) == {"hr", "her2", "distance:1"}


def test_trees_that_cannot_split_are_never_chosen():
    for seed in range(6):
        X, y = np.random.default_rng(seed).normal(size=(40, 8)), np.arange(40) % 3 == 0
        points = [{"min_child_weight": weight} for weight in (10, 1)]
        search = CalibratedSearch(BoostedTrees(trees=10), points, INNER).fit(X, y.astype(int))
        assert search.best_params_ == points[1]


def test_a_constant_fit_is_flagged_and_never_beaten(tmp_path):
    patients = simulate_patients(60)[0]
    study = study_of(tmp_path, patients)
    telling = Model("mine", "telling", shifted(patients, 3), logistic())
    flat = replace(telling, name="flat", estimator=BoostedTrees(min_child_weight=50, trees=2))
    good, bad = evaluate(study, [telling, flat])
    assert paper_table([good, bad], {})["Remark"][1].endswith("in 5 of 5 folds")
    assert "mine: flat gave one probability" in verdict(standings(study), None)[-1]
    assert "DeLong p" not in paired_tests(good.predictions, bad.predictions)
    warnings = save_final_models(study, [telling, flat])[1]
    assert warnings == ["The saved mine/flat gives everyone one probability."]


def test_each_test_has_its_direction(tmp_path):
    patients = simulate_patients(90)[0]
    models = [Model("mine", f"{shift}", shifted(patients, shift), logistic()) for shift in (4, 0)]
    good, bad = (each.predictions for each in evaluate(study_of(tmp_path, patients), models))
    forward, backward = paired_tests(good, bad), paired_tests(bad, good)
    for name in ("Accuracy difference", "Sensitivity difference"):
        assert float(forward[name]) > 0 and backward[name] == f"−{forward[name]}"
    assert forward["DeLong p"] == backward["DeLong p"] == "< 0.001"


def test_boosted_trees_are_calibrated_and_keep_their_order():
    slopes = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(2200, 60))
        y = (rng.random(2200) < expit(X[:, :3].sum(axis=1) * 0.7 - 1)).astype(int)
        search = CalibratedSearch(BoostedTrees(), inner=INNER).fit(X[:200], y[:200])
        models = from_state(to_state(search)), search.best_estimator_
        new = pd.DataFrame({"patient_id": range(2000), "repeat": 0, "fold": 0, "label": y[200:]})
        tables = [new.assign(probability=each.predict_proba(X[200:])[:, 1]) for each in models]
        slopes.append([calibration_estimates(each)["calibration_slope"].value for each in tables])
        assert auc(tables[0]).value == pytest.approx(auc(tables[1]).value, abs=1e-5)
    calibrated, raw = np.mean(slopes, axis=0)
    assert 0.8 < calibrated < 1.25 and raw < 0.7


def test_a_site_with_one_outcome_is_not_counted_in_n(tmp_path):
    patients = simulate_patients(80)[0]
    patients.loc[patients.index[patients["pcr"] == 0][:3], "site"] = "tiny"
    study = study_of(tmp_path, patients, "evaluation.scheme=site")
    (result,) = evaluate(study, receptor_model(study))
    statuses = recorded(study, "flow")["status"]
    assert auc(result.predictions).n == (statuses == "analysed").sum() == 77
    assert statuses.str.contains("not in the AUC").sum() == 3


def test_complete_response_against_her2(tmp_path):
    patients = pd.DataFrame(
        {"mr_score": [4] * 20 + [2] * 30, "her2": [1] * 14 + [0] * 30 + [1] * 6}
    )
    study = study_of(tmp_path, patients.rename_axis("patient_id"))
    row = (
        receptor_tests(study, study.cohort.patients.index)
        .set_index("Characteristic")
        .loc["HER2: positive"]
    )
    # Chi-square by hand: 50 · (14·24 − 6·6)² / (20·30·20·30) = 12.5.
    assert row[["CR", "not CR", "p"]].tolist() == ["14 (70%)", "6 (20%)", "< 0.001"]
