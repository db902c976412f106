"""Do useless features cost little, is a planted gain found, and are probabilities calibrated?"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import DATA, over, report
from scipy import special
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from pcr_study.cohorts.importing import import_cohort
from pcr_study.features.encoding import TableEncoder
from pcr_study.models.balanced import BalancedEnsemble
from pcr_study.models.boosting import BoostedTrees
from pcr_study.models.classical import baseline, combinations
from pcr_study.models.linear import logistic, tuned_logistic
from pcr_study.models.tuning import CalibratedSearch, InnerFolds, grid_points, held_out_auc
from pcr_study.pipeline.clinical import feature_models, receptor_model
from pcr_study.pipeline.evaluation import Model, evaluate
from pcr_study.pipeline.evaluation.fusion import evaluate_fusion
from pcr_study.pipeline.opening import open_study
from pcr_study.pipeline.study.settings import Boosting
from pcr_study.stats.auc import auc, auc_difference
from pcr_study.stats.calibration import calibration_estimates

INNER = InnerFolds(3, 0)


def draw(seed, patients, features, weights):
    """Receptors and features, of which the first have these weights in the log odds."""
    rng = np.random.default_rng([7, seed, features])
    receptors = (rng.random((patients, 2)) < [0.55, 0.3]).astype(float)
    values = rng.normal(size=(patients, features))
    odds = receptors @ [-1.3, 1.2] - 0.6 + values[:, : len(weights)] @ weights
    table = pd.DataFrame(receptors, columns=["hr", "her2"]).join(
        pd.DataFrame(values).add_prefix("x")
    )
    return table.rename(index="p{}".format), (rng.random(patients) < special.expit(odds)).astype(
        int
    )


def gains(seed, patients, features, weights):
    """Over receptors: of the joint model, of a stack with one table, and of a stack with three."""
    table, labels = draw(seed, patients, features, weights)
    with TemporaryDirectory() as folder:
        table[["hr", "her2"]].assign(pcr=labels).to_csv(
            Path(folder, "patients.csv"), index_label="patient_id"
        )
        study = open_study(folder, Path(folder, "out"), overrides=["evaluation.repeats=1"], jobs=1)
        receptors = receptor_model(study)
        joint = Model("features", "joint", table, tuned_logistic(features, INNER, keep=2))
        told = Model("features", "told", table[["hr", "her2", "x0"]], logistic())
        members = [
            Model(
                f"part {part}",
                "x",
                table.iloc[:, 2 + part :: 3],
                tuned_logistic(features // 3, INNER),
            )
            for part in range(3)
        ]
        base, *others = evaluate(study, [*receptors, told, joint])
        stacks = evaluate_fusion(study, [*receptors, *members])
    return [
        auc_difference(each.predictions, base.predictions).value
        for each in (*others, stacks[0], stacks[-1])
    ]


def real_radiomics():
    with TemporaryDirectory() as folder:
        cohort = Path(folder, "cohort")
        import_cohort("ispy1", [DATA / "clinical/ispy1_tcia"], cohort)
        table = pd.read_csv(DATA / "features/ispy1_radmlbench/ISPY1.gz", index_col="ID")
        table.index = table.index.str.replace("-", "_")
        (cohort / "features").mkdir(exist_ok=True)
        table.drop(columns="Target").to_csv(cohort / "features/radiomics.csv")
        study = open_study(cohort, Path(folder, "out"))
        (model,) = (each for each in feature_models(study) if each.name == "radiomics + receptors")
        base, both = (each.predictions for each in evaluate(study, [*receptor_model(study), model]))
    report(
        "I-SPY1's radiomics with receptors; its gain",
        f"{auc(both)}; {auc_difference(both, base):.3f}",
    )


def calibration(seed, estimator):
    """Trained on 160 patients, as in a fold of 200, and scored on 3,000 new ones."""
    table, labels = draw(seed, 3160, 100, [0.7, 0.7, 0.7])
    fitted = clone(estimator).fit(table[:160], labels[:160])
    new = pd.DataFrame({"patient_id": range(3000), "repeat": 0, "fold": 0, "label": labels[160:]})
    found = calibration_estimates(new.assign(probability=fitted.predict_proba(table[160:])[:, 1]))
    return [
        *(each.value for each in found.values()),
        held_out_auc(fitted, table[160:], labels[160:]),
    ]


def calibrations():
    def encoded(estimator):
        return Pipeline([("encode", TableEncoder()), ("model", estimator)])

    points = grid_points(Boosting().searched, Boosting().candidates)
    estimators = {
        "XGBoost, uncalibrated": encoded(BoostedTrees()),
        "XGBoost, as PD-DWI uses it": encoded(CalibratedSearch(BoostedTrees(), points, INNER)),
        "Ridge on features": tuned_logistic(102, INNER),
        "Ridge beside receptors": tuned_logistic(100, INNER, keep=2),
        "TopoTxR's baselines": baseline(combinations(10, 200, 0), INNER),
        "The ultrasound networks": encoded(BalancedEnsemble()),
    }
    report("Model", "Slope | Intercept | AUC")
    for name, estimator in estimators.items():
        report(name, " | ".join(f"{value:z.2f}" for value in over(calibration, 30, estimator)))


def main():
    real_radiomics()
    report("Patients | Features", "Told the feature | + receptors | Stack of one | Stack of three")
    for patients, features, weights in (
        (60, 300, [0]),
        (160, 300, [0]),
        (160, 30, [0.8]),
        (160, 300, [0.8]),
    ):
        found = over(gains, 40, patients, features, weights)
        title = f"{patients} | {features}, {'one planted' if any(weights) else 'useless'}"
        report(title, " | ".join(f"{value:+z.3f}" for value in found))
    calibrations()


if __name__ == "__main__":
    main()
