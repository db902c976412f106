"""Is the evaluation honest? Noise scores 0.5, intervals cover, and useless models do not win."""

import numpy as np
import pandas as pd
from common import report
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import Pipeline

from pcr_study.features.selection import BestByAnova
from pcr_study.models.linear import logistic, tuned_logistic
from pcr_study.models.tuning import InnerFolds
from pcr_study.stats.auc import auc, auc_difference
from pcr_study.stats.splits import cross_validation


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


def wins(seed, strength):
    rng = np.random.default_rng([3, seed])
    inputs, labels = draw(rng, 100, 20, 0)
    chances = 0.5 + strength * np.outer(labels - 0.5, [-1, 1])
    receptors = pd.DataFrame(rng.random((100, 2)) < chances, labels.index, ["hr", "her2"], float)
    tables = (
        held_out(selecting(), inputs, labels, 4)[0],
        held_out(logistic(), receptors, labels, 4)[0],
    )
    return auc_difference(*tables).low > 0


def over(function, cohorts, *arguments):
    return np.mean(
        Parallel(-1)(delayed(function)(seed, *arguments) for seed in range(cohorts)), axis=0
    )


def main():
    honest, leaky = over(noise, 100)
    report("Mean AUC on 100 noise cohorts (100 patients, 500 features)", f"{honest:.3f}")
    report("The same, selecting features before the folds", f"{leaky:.3f}")
    scenarios = [
        ("2 features", logistic(), 300, 100, 2, (0, 0.6)),
        ("best 5 of 30 features", selecting(), 300, 100, 30, (0, 0.5, 1.0)),
        ("best 5 of 30 features", selecting(), 300, 50, 30, (0, 0.8)),
    ]
    for name, estimator, cohorts, patients, features, shifts in scenarios:
        for shift in shifts:
            once, repeated, truth = over(covers, cohorts, estimator, patients, features, shift)
            title = f"Coverage, {cohorts} cohorts of {patients}, {name}, true AUC {truth:.2f}"
            report(title, f"{once:.1%} with one repeat, {repeated:.1%} with four")
    for name, strength in (("also useless", 0), ("informative", 0.25)):
        report(
            f"A useless model beats receptors that are {name} (200 cohorts)",
            f"{over(wins, 200, strength):.1%}",
        )


if __name__ == "__main__":
    main()
