"""Is the evaluation honest? Noise scores 0.5, intervals cover, and tests keep their level."""

import sys

import numpy as np
import pandas as pd
from common import over, report
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import Pipeline

from pcr_study.features.selection import BestByAnova
from pcr_study.models.linear import logistic, tuned_logistic
from pcr_study.models.tuning import InnerFolds
from pcr_study.stats.auc import auc, auc_difference
from pcr_study.stats.splits import cross_validation
from pcr_study.stats.survival import log_rank
from pcr_study.stats.tests import categorical_test, continuous_test, mcnemar

COHORTS = 2000


def draw(rng, patients, features, shift):
    labels = pd.Series((np.arange(patients) < 0.3 * patients).astype(int)).rename(str)
    values = rng.normal(size=(patients, features))
    values[:, :3] += shift * labels.to_numpy()[:, None]
    return pd.DataFrame(values, labels.index).add_prefix("x"), labels


def held_out(estimator, inputs, labels, repeats, new=None):
    """The prediction table, and each fold model's AUC on new patients."""
    tables, truths = [], []
    for fold in cross_validation(labels, 5, repeats):
        train, test = list(fold.train), list(fold.test)
        model = clone(estimator).fit(inputs.loc[train], labels[train].to_numpy())
        scored = {
            "label": labels[test].to_numpy(),
            "probability": model.predict_proba(inputs.loc[test])[:, 1],
        }
        tables.append(
            pd.DataFrame({"patient_id": test, "repeat": fold.repeat, "fold": fold.number} | scored)
        )
        truths.append(roc_auc_score(new[1], model.predict_proba(new[0])[:, 1]) if new else 0.5)
    return pd.concat(tables), np.array(truths)


def selecting():
    encode, classify = logistic().steps
    return Pipeline([encode, ("select", BestByAnova(5)), classify])


def noise(seed):
    inputs, labels = draw(np.random.default_rng([1, seed]), 100, 500, 0)
    leaked = inputs.iloc[:, BestByAnova(20).fit(inputs.to_numpy(), labels).chosen_]
    honest = held_out(tuned_logistic(500, InnerFolds(3, 0)), inputs, labels, 1)[0]
    return auc(honest).value, auc(held_out(logistic(), leaked, labels, 1)[0]).value


def covers(seed, estimator, patients, features, shift):
    rng = np.random.default_rng([4, seed, patients, features])
    inputs, labels = draw(rng, patients, features, shift)
    table, truths = held_out(
        estimator, inputs, labels, 4, draw(rng, 2000, features, shift) if shift else None
    )
    once, repeated = auc(table.query("repeat == 0")), auc(table)
    return (
        once.low <= truths[:5].mean() <= once.high,
        repeated.low <= truths.mean() <= repeated.high,
        truths.mean(),
    )


def ridge_table(values, labels, folds, best):
    """Ridge regression on the `best` columns. Its closed form makes thousands of cohorts quick."""
    scores = np.empty(folds.shape)
    for repeat, number in np.ndindex(len(folds), 5):
        test = folds[repeat] == number
        centred = values - values[~test].mean(axis=0)
        covariances = labels[~test] @ centred[~test]
        kept = np.argsort(-abs(covariances))[:best]
        train = centred[~test][:, kept]
        weights = np.linalg.solve(train.T @ train + 50 * np.eye(best), covariances[kept])
        scores[repeat, test] = (centred[test][:, kept] * weights).sum(axis=1)
    repeats, patients = np.indices(folds.shape).reshape(2, -1)
    columns = {"patient_id": patients, "repeat": repeats, "fold": folds.ravel()}
    return pd.DataFrame(columns).assign(
        label=labels[patients], probability=scores.ravel(), threshold=0
    )


def two_models(rng, patients, kind, shift):
    labels = (np.arange(patients) < 0.3 * patients).astype(int)
    folds = np.array([np.lexsort((rng.random(patients), labels)).argsort() % 5 for _ in range(4)])
    first, second = rng.normal(size=(2, patients, 30))
    first[:, :3] += shift * labels[:, None]
    if kind == "ridge":
        return ridge_table(first, labels, folds, 30), ridge_table(second, labels, folds, 30)
    return ridge_table(first, labels, folds, 5), ridge_table(
        np.sign(second[:, :2]), labels, folds, 2
    )


def rejections(seed, patients, kind, shift):
    first, second = two_models(np.random.default_rng([5, seed, patients]), patients, kind, shift)
    once = first[first["repeat"] == 0]
    p_values = [
        auc_difference(once, second).p,
        auc_difference(first, second).p,
        mcnemar(once, second)[1],
        mcnemar(once, second, positives_only=True)[1],
    ]
    return np.less(p_values, 0.05)


def other_rejections(seed, patients):
    """Survival follows the outcome, with a hazard ratio of 0.3, and not the useless model's call."""
    rng = np.random.default_rng([6, seed, patients])
    first, second = (table[:patients] for table in two_models(rng, patients, "ridge", 0))
    labels = first["label"].to_numpy()
    days = rng.exponential(np.where(labels == 1, 10, 3))
    followed = rng.uniform(1, 4, patients)
    survival = pd.DataFrame({"rfs_days": np.minimum(days, followed), "rfs_event": days < followed})
    unrelated = rng.normal(size=patients)
    fixed = [table.assign(fold=0, probability=rng.random(patients)) for table in (first, second)]
    p_values = [
        auc_difference(*fixed).p,
        log_rank(survival.assign(group=(first["probability"] >= 0).astype(int))),
        log_rank(survival.assign(group=rng.permutation(labels))),
        continuous_test(unrelated[labels == 0], unrelated[labels == 1])[1],
        categorical_test(pd.crosstab(unrelated > 0.5, labels).to_numpy())[1],
    ]
    return np.less(p_values, 0.05)


def percents(shares):
    return " | ".join(f"{share:.1%}" for share in shares)


def leaks():
    honest, leaky = over(noise, 100)
    report("Mean AUC on 100 noise cohorts (100 patients, 500 features)", f"{honest:.3f}")
    report("The same, selecting features before the folds", f"{leaky:.3f}")


def coverage():
    scenarios = [
        ("2 features", logistic(), 100, 2, (0, 0.6)),
        ("best 5 of 30", selecting(), 100, 30, (0, 0.5, 1.0)),
        ("best 5 of 30", selecting(), 50, 30, (0, 0.8)),
        ("ridge on 30", logistic().set_params(classify__C=0.02), 100, 30, (0,)),
    ]
    shares = []
    for name, estimator, patients, features, shifts in scenarios:
        for shift in shifts:
            *own, truth = over(covers, 600, estimator, patients, features, shift)
            report(f"{patients} | {name} | {truth:.2f}", percents(own))
            shares.append(own)
    report("Mean coverage, with one repeat and four", percents(np.mean(shares, axis=0)))


def tests():
    report("Patients | Models", "AUC, one repeat | AUC, four | McNemar | McNemar, sensitivity")
    for patients in (60, 160):
        for kind in ("ridge", "selection against two receptors"):
            report(
                f"{patients} | useless: {kind}",
                percents(over(rejections, COHORTS, patients, kind, 0)),
            )
        report(f"{patients} | power", percents(over(rejections, 500, patients, "ridge", 0.8)))
    report("Patients", "Fixed split | Log-rank, a model's call | Log-rank | t or rank | Chi-square")
    for patients in (60, 160):
        report(patients, percents(over(other_rejections, COHORTS, patients)))


if __name__ == "__main__":
    for name in sys.argv[1:] or ["leaks", "coverage", "tests"]:
        globals()[name]()
