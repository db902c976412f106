"""What a release stored must open in every later one. The files in formats/ are never regenerated."""

import shutil

import pandas as pd
import pytest
from conftest import ROOT

from pcr_study.compute.storage import load_archive, save_archive
from pcr_study.models.saving import from_state
from pcr_study.models.streams import Streams
from pcr_study.pipeline.predicting import predict
from pcr_study.pipeline.saved_models import load_models, outdated_models
from pcr_study.pipeline.study.configuration import read_settings

pytestmark = pytest.mark.quick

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


@pytest.mark.parametrize(
    ("stored", "floor", "standardise"),
    [
        ("noise_floor = 3.0", 0.04, True),
        ("noise_floor = 6", 0.08, True),
        ("noise_floor = 0", 0, True),
        ("noise_floor = 0\nregion = 'whole'", 0, False),
    ],
)
def test_a_stored_noise_floor_keeps_its_strictness(tmp_path, stored, floor, standardise):
    (tmp_path / "study.toml").write_text(f"[masking]\n{stored}")
    masking = read_settings(tmp_path).masking
    assert (masking.floor, masking.standardise) == (floor, standardise)
    assert read_settings(tmp_path, overrides=["masking.floor=0.5"]).masking.floor == 0.5
    assert read_settings(tmp_path, "paper", ["masking.noise_floor=3"]).masking.floor == 0.04


def test_a_stored_autoregressive_order_still_opens(tmp_path):
    (tmp_path / "study.toml").write_text("[qus]\nar_order = 35\nlevels = 8")
    assert read_settings(tmp_path).qus.levels == 8


@pytest.mark.parametrize(
    ("masking", "outdated"),
    [
        ({}, {"topotxr/TopoTxR", "fusion/all methods"}),
        ({"region": "whole", "noise_floor": 0}, set()),
    ],
)
def test_a_first_network_is_outdated_unless_it_was_literal(tmp_path, masking, outdated):
    shutil.copytree(VERSIONS[0] / "results", tmp_path, dirs_exist_ok=True)
    saved = load_archive(tmp_path / "models/clinical_pcr_receptors.npz")
    saved["settings"]["masking"] |= masking
    stack = {"method": "fusion", "model": "all methods", "columns": ["topotxr/TopoTxR"]}
    save_archive(tmp_path / "models/a.npz", saved | stack)
    save_archive(tmp_path / "models/b.npz", saved | {"method": "topotxr", "model": "TopoTxR"})
    assert set(map(str, outdated_models(load_models(tmp_path)))) == outdated


def test_the_first_release_s_models_predict_as_they_did_or_say_why_not(data, tmp_path):
    stored = data.parent / "formats/1"
    if not stored.is_dir():
        pytest.skip("the first release's imaging models are not beside the public data")
    keys = ["patient_id", "method", "model", "outcome"]
    scored = predict(stored / "results", stored / "cohort", tmp_path, jobs=1).set_index(keys)
    expected = pd.read_csv(stored / "predictions.csv").set_index(keys)["probability"]
    moved = scored.query("method not in ['clinical', 'pddwi'] and model != 'pddwi + receptors'")
    assert len(moved) == 20 and moved["probability"].isna().all()
    assert moved["note"].str.contains("train it again").all()
    errors = (scored["probability"] - expected).drop(moved.index).abs()
    assert errors.notna().all()
    assert errors.max() < 1e-12
