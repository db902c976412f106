"""What a release stored must open in every later one. The files in formats/ are never regenerated."""

import pandas as pd
import pytest
from conftest import ROOT

from pcr_study.models.saving import from_state
from pcr_study.models.streams import Streams
from pcr_study.pipeline.predicting import predict
from pcr_study.storage import load_archive

VERSIONS = sorted(ROOT.glob("tests/formats/*"))


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda path: path.name)
def test_stored_results_score_a_stored_cohort(stored, tmp_path):
    scored = predict(stored / "results", stored / "cohort", tmp_path / "out", jobs=1)
    assert scored["probability"].tolist() == pytest.approx(
        pd.read_csv(stored / "expected.csv")["probability"].tolist()
    )


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda path: path.name)
def test_stored_estimators_predict_as_they_did(stored):
    saved = load_archive(stored / "estimators.npz")
    for state, expected in saved["estimators"]:
        assert from_state(state).predict_proba(saved["inputs"]) == pytest.approx(expected)
    # A network's weights are megabytes, so only their names and shapes are kept.
    weights = Streams((2, 40, 40, 40), 0).state_dict()
    assert {name: list(tensor.shape) for name, tensor in weights.items()} == saved["network"]
