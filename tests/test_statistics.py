import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit
from scipy.stats import ttest_ind
from sklearn import metrics
from statsmodels.api import GLM, add_constant
from statsmodels.genmod.families import Binomial
from statsmodels.stats.contingency_tables import mcnemar as reference_mcnemar

from pcr_study.stats.auc import auc, auc_difference
from pcr_study.stats.curves import mean_roc
from pcr_study.stats.metrics import estimates
from pcr_study.stats.tests import mcnemar, signed_rank

pytestmark = pytest.mark.quick


def predictions(seed, shift=1.0, folds=1, n=120):
    rng, labels = np.random.default_rng(seed), (np.arange(n) < n / 3).astype(int)
    probability = (1 / (1 + np.exp(-rng.normal(shift * labels)))).round(2).clip(0.01, 0.99)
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
    odds = logit(p)
    slope = GLM(y, add_constant(odds), Binomial()).fit()
    level = GLM(y, np.ones(len(y)), Binomial(), offset=odds).fit()
    found = estimates(table)
    for name, fit in (("calibration_slope", slope), ("calibration_intercept", level)):
        own = found.pop(name)
        assert [own.low, own.high] == pytest.approx(fit.conf_int().iloc[-1].tolist(), abs=1e-4)
    assert {name: each.value for name, each in found.items()} == pytest.approx(expected)
    assert all(each.low < each.value < each.high for each in found.values())


def test_one_fold_is_delongs_test_written_out():
    first, second = predictions(0), predictions(1, 0.3)
    wins = [
        np.sign(np.subtract.outer(p[:40], p[40:])) / 2
        for p in (first["probability"].to_numpy(), second["probability"].to_numpy())
    ]
    gained = wins[0] - wins[1]
    # DeLong's variance is Welch's, for the positives' and the negatives' placements.
    welch = ttest_ind(gained.mean(axis=1), gained.mean(axis=0), equal_var=False)
    found = auc_difference(first, second)
    assert (found.value, found.high - found.value) == pytest.approx(
        (wins[0].mean() - wins[1].mean(), welch.confidence_interval().high)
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
        (right[0].mean() - right[1].mean(), reference_mcnemar(pd.crosstab(*right)).pvalue)
    )


def test_five_folds_give_the_papers_least_p():
    difference, p = signed_rank(predictions(0, 4, 5), predictions(1, 0, 5))
    assert difference > 0.3 and p == 0.0625


@given(st.integers(0, 999))
def test_folds_are_weighted_by_their_information(seed):
    table = predictions(seed)
    table["fold"] = np.random.default_rng(seed).geometric(0.3, len(table))
    counted = [rows for _, rows in table.groupby("fold") if rows["label"].nunique() == 2]
    aucs = [metrics.roc_auc_score(rows["label"], rows["probability"]) for rows in counted]
    weights = [rows["label"].value_counts().prod() / (len(rows) + 1) for rows in counted]
    found = auc(table)
    assert found.value == pytest.approx(np.average(aucs, weights=weights))
    assert found.value == pytest.approx(np.trapezoid(*mean_roc(table)[::-1]), abs=0.005)
    assert found.n == sum(map(len, counted))


def test_a_site_of_two_hardly_moves_an_auc():
    table = predictions(0, folds=7, n=1189)
    wrong = {"patient_id": [-1, -2], "fold": 7, "label": [0, 1], "probability": [0.9, 0.1]}
    before, after = auc(table), auc(pd.concat([table, pd.DataFrame(wrong).assign(repeat=0)]))
    assert (after.value, after.low) == pytest.approx((before.value, before.low), abs=0.002)


def useless_model(rng, labels, folds):
    """Nearest class mean on noise, which has the full covariance between folds."""
    X = rng.normal(size=(len(labels), 10))
    tables = []
    for repeat, fold in enumerate(folds):
        votes = (fold[:, None] != fold) * (labels - labels.mean())
        score = ((votes @ X) * X).sum(axis=1)
        table = {"patient_id": range(len(labels)), "repeat": repeat, "fold": fold, "label": labels}
        tables.append(pd.DataFrame(table).assign(probability=score, threshold=0))
    return pd.concat(tables)


@pytest.mark.parametrize("repeats", [1, 4])
def test_the_stated_error_is_the_real_one_between_useless_models(repeats):
    rng, labels = np.random.default_rng(0), (np.arange(150) < 45).astype(int)
    folds = [np.lexsort((rng.random(150), labels)).argsort() % 5 for _ in range(repeats)]
    found = [
        auc_difference(useless_model(rng, labels, folds), useless_model(rng, labels, folds))
        for _ in range(200)
    ]
    stated = np.mean([each.high - each.value for each in found]) / 1.96
    assert 0.95 < stated / np.std([each.value for each in found]) < 1.2
