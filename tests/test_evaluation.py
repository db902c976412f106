import numpy as np
import pandas as pd
import pytest
from conftest import two_workers
from sklearn.linear_model import LogisticRegression

from pcr_study.cohorts.importing import import_cohort
from pcr_study.errors import InputError
from pcr_study.features.selection import BestByAnova
from pcr_study.models.linear import logistic, tuned_logistic
from pcr_study.models.tuning import InnerFolds
from pcr_study.pipeline.clinical import clinical_models, feature_models, receptor_model
from pcr_study.pipeline.evaluation import Model, evaluate
from pcr_study.pipeline.evaluation.fusion import evaluate_fusion
from pcr_study.pipeline.opening import open_study
from pcr_study.pipeline.report.tables import gain_table
from pcr_study.pipeline.study.ledger import recorded
from pcr_study.simulate.patients import simulate_patients
from pcr_study.stats.auc import auc

pytestmark = pytest.mark.quick


def study_of(folder, patients, *overrides):
    folder.mkdir(exist_ok=True)
    patients.to_csv(folder / "patients.csv")
    return open_study(
        folder, folder / "results", overrides=["evaluation.repeats=1", *overrides], jobs=1
    )


def noise(patients, columns, seed=0):
    return pd.DataFrame(
        np.random.default_rng(seed).normal(size=(len(patients), columns)), patients.index
    ).add_prefix("x")


def test_noise_scores_chance_and_a_leak_does_not(tmp_path):
    honest, leaky = [], []
    for seed in range(12):
        patients = simulate_patients(100, seed, 0)[0]
        inputs = noise(patients, 500, seed + 100)
        leaked = inputs.iloc[:, BestByAnova(20).fit(inputs.to_numpy(), patients["pcr"]).chosen_]
        models = [
            Model("features", "honest", inputs, tuned_logistic(500, InnerFolds(2, 0))),
            Model("features", "leaky", leaked, logistic()),
        ]
        for scores, result in zip(
            (honest, leaky), evaluate(study_of(tmp_path / str(seed), patients), models), strict=True
        ):
            scores.append(auc(result.predictions).value)
    assert abs(np.mean(honest) - 0.5) < 0.06 and np.mean(leaky) > 0.8


def test_held_out_outcomes_reach_neither_a_model_nor_the_stacker(tmp_path):
    patients = simulate_patients(90)[0]
    inputs = noise(patients, 12).add(patients["pcr"], axis=0)[5:]
    flipped = patients.assign(
        pcr=patients["pcr"].where(patients["site"] != "A", 1 - patients["pcr"])
    )
    runs = []
    for name, table in (("real", patients), ("flipped", flipped)):
        study = study_of(tmp_path / name, table, "evaluation.scheme=site")
        models = [
            *receptor_model(study),
            Model("qus", "ANN", inputs, tuned_logistic(12, InnerFolds(3, 0))),
        ]
        results = [*evaluate(study, models), *evaluate_fusion(study, models)]
        runs.append(
            pd.concat([result.predictions for result in results]).set_index("fold")["probability"]
        )
    assert len(results) == 3 and runs[0][0].tolist() == runs[1][0].tolist()
    assert not np.allclose(runs[0][1], runs[1][1]), "the flipped site trains the other folds"


def test_a_split_scores_its_test_patients_once_and_nobody_vanishes(tmp_path):
    patients = simulate_patients(60)[0].assign(split=["train"] * 38 + ["test"] * 20 + [None] * 2)
    patients["exclude"] = ["moved"] + [None] * 59
    study = study_of(tmp_path, patients, "evaluation.repeats=4")
    (result,) = evaluate(study, receptor_model(study))
    assert list(result.predictions["patient_id"]) == list(patients.index[38:58])
    counts = recorded(study, "flow")["status"].value_counts().to_dict()
    assert counts == {
        "analysed (training only)": 37,
        "analysed": 20,
        "no split given": 2,
        "excluded: moved": 1,
    }


def test_with_a_split_fusion_names_its_training_patients(tmp_path):
    patients = simulate_patients(80)[0].assign(split=["train"] * 55 + ["test"] * 24 + [None])
    study = study_of(tmp_path, patients)
    evaluate_fusion(
        study, [*receptor_model(study), Model("mine", "x", noise(patients, 2), logistic())]
    )
    counts = recorded(study, "flow")["status"].value_counts().to_dict()
    assert counts == {"analysed (training only)": 55, "analysed": 24, "no split given": 1}


def test_a_stack_as_the_primary_model_gets_its_permutation_test(tmp_path):
    patients = simulate_patients(60)[0]
    primary = "evaluation.primary=fusion/mine + receptors"
    study = study_of(tmp_path, patients, primary, "evaluation.permutations=9", "evaluation.folds=3")
    telling = noise(patients, 1).add(3 * patients["pcr"], axis=0)[10:]
    evaluate_fusion(study, [*receptor_model(study), Model("mine", "x", telling, logistic())])
    test = recorded(study, "permutation").iloc[0]
    assert test["p"] == 0.1 and abs(test["Their mean AUC"] - 0.5) < 0.1


def test_a_classifiers_own_error_names_the_model_once(tmp_path):
    patients = simulate_patients(40)[0]
    model = Model("mine", "text", patients[["race"]].assign(race="a"), LogisticRegression())
    with pytest.raises(InputError, match="mine/text: ValueError") as raised:
        evaluate(study_of(tmp_path, patients), [model])
    assert str(raised.value).count("mine/text") == 1


@two_workers()
def test_row_order_and_jobs_change_nothing(tmp_path):
    patients = simulate_patients(50)[0]
    first = study_of(tmp_path / "a", patients)
    study_of(tmp_path / "b", patients[::-1])
    second = open_study(
        tmp_path / "b", tmp_path / "b/results", overrides=["evaluation.repeats=1"], jobs=2
    )
    pd.testing.assert_frame_equal(
        *(evaluate(study, clinical_models(study))[1].predictions for study in (first, second)),
        check_exact=True,
    )


def test_too_few_patients_get_a_reason(tmp_path):
    study = study_of(tmp_path, simulate_patients(9)[0])
    assert "3 positive and 6 negative" in evaluate(study, receptor_model(study))[0].reason


def test_outcomes_and_later_visits_never_predict(tmp_path):
    patients = simulate_patients(60)[0]
    (tmp_path / "features").mkdir()
    table = noise(patients, 2).assign(
        RCB=patients["mr_score"], size_T2=patients["age"], group=patients["pcr"]
    )
    table.to_csv(tmp_path / "features/mri_T1.csv")
    study = study_of(tmp_path, patients.assign(rcb=patients["mr_score"]))
    assert list(feature_models(study)[0].inputs) == ["x0", "x1"]
    assert not {"rcb", "mr_score", "rfs_days", "rfs_event", "pcr"} & set(
        clinical_models(study)[1].inputs
    )


def test_a_primary_model_makes_the_others_exploratory(tmp_path):
    study = study_of(tmp_path, simulate_patients(60)[0], "evaluation.primary=clinical/clinical")
    evaluate(study, clinical_models(study))
    assert gain_table(study)["Role"].tolist() == ["exploratory", "primary"]


@pytest.mark.parametrize(
    ("dataset", "patients", "expected"), [("ispy1", 210, 0.73), ("ispy2", 985, 0.66)]
)
def test_the_trials_receptor_aucs(data, tmp_path, dataset, patients, expected):
    import_cohort(dataset, [data / f"clinical/{dataset}_tcia"], tmp_path / "cohort")
    study = open_study(tmp_path / "cohort", tmp_path / "results", jobs=1)
    found = auc(evaluate(study, receptor_model(study))[0].predictions)
    assert found.n == patients and abs(found.value - expected) < 0.03
    if dataset == "ispy2":
        assert list(study.cohort.features["mri_T0"]) == [
            "FTV_T0",
            "SPHERICITY_T0",
            "LD_T0",
            "BPE_5slice_mean_T0",
        ]
