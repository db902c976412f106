import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from statsmodels.stats.contingency_tables import mcnemar as reference_mcnemar

from pcr_study.stats.auc import auc, auc_difference
from pcr_study.stats.metrics import estimates
from pcr_study.stats.tests import mcnemar, paired_bootstrap, signed_rank


def predictions(seed, shift=1.0, folds=1, n=120):
    rng, labels = np.random.default_rng(seed), (np.arange(n) < n / 3).astype(int)
    probability = (1 / (1 + np.exp(-rng.normal(shift * labels)))).round(2)
    return pd.DataFrame(
        {
            "patient_id": np.arange(n),
            "repeat": 0,
            "fold": np.arange(n) % folds,
            "label": labels,
            "probability": probability,
            "threshold": 0.6,
        }
    )


@given(st.integers(0, 999))
def test_metrics_equal_scikit_learns(seed):
    table = predictions(seed)
    y, p, called = table["label"], table["probability"], table["probability"] >= 0.6
    expected = {
        "auc": metrics.roc_auc_score(y, p),
        "accuracy": metrics.accuracy_score(y, called),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, called),
        "sensitivity": metrics.recall_score(y, called),
        "specificity": metrics.recall_score(y, called, pos_label=0),
        "ppv": metrics.precision_score(y, called),
        "npv": metrics.precision_score(y, called, pos_label=0),
        "f1": metrics.f1_score(y, called),
        "kappa": metrics.cohen_kappa_score(y, called),
        "brier": metrics.brier_score_loss(y, p),
    }
    found = estimates(table)
    assert {name: each.value for name, each in found.items()} == pytest.approx(expected)
    assert all(each.low < each.value < each.high for each in found.values())


def test_one_fold_is_delongs_test_written_out():
    first, second = predictions(0), predictions(1, 0.3)
    wins = [
        np.sign(np.subtract.outer(p[:40], p[40:])) / 2
        for p in (first["probability"].to_numpy(), second["probability"].to_numpy())
    ]
    covariance = (
        np.cov([each.mean(axis=1) for each in wins]) / 40
        + np.cov([each.mean(axis=0) for each in wins]) / 80
    )
    error = np.sqrt(np.array([1, -1]) @ covariance @ [1, -1])
    found = auc_difference(first, second)
    assert (found.value, found.high - found.value) == pytest.approx(
        (wins[0].mean() - wins[1].mean(), 1.959964 * error)
    )
    bootstrap = paired_bootstrap(first, second, np.random.default_rng(0))
    assert (bootstrap.value, bootstrap.low, bootstrap.high) == pytest.approx(
        (found.value, found.low, found.high), abs=0.015
    )


def test_auc_ignores_each_folds_scale():
    table = predictions(0, folds=5)
    assert auc(table.assign(probability=table["probability"] + table["fold"])) == auc(table)


def test_repeats_do_not_shrink_the_interval_below_the_patients_own():
    table = predictions(0, folds=5)
    repeated, alone = (
        auc(pd.concat([table.assign(repeat=repeat) for repeat in range(30)])),
        auc(table.assign(fold=0)),
    )
    assert repeated.n == 120 and repeated.high - repeated.low > 0.95 * (alone.high - alone.low)


def test_pairing_uses_only_shared_patients():
    assert auc_difference(predictions(0)[10:], predictions(1)[:-5]).n == 105


@pytest.mark.parametrize("positives_only", [False, True])
def test_mcnemar_equals_statsmodels(positives_only):
    tables = predictions(0, 2), predictions(1, 0)
    right = [
        ((each["probability"] >= 0.6) == each["label"])[: 40 if positives_only else None]
        for each in tables
    ]
    assert mcnemar(*tables, positives_only=positives_only) == pytest.approx(
        reference_mcnemar(pd.crosstab(*right)).pvalue
    )


def test_five_folds_give_the_papers_least_p():
    assert signed_rank(predictions(0, 4, 5), predictions(1, 0, 5)) == 0.0625
