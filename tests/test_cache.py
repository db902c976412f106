"""The cache never answers wrongly, and does not forget without cause."""

import importlib
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from pcr_study.cohorts.simulation import simulate_cohort
from pcr_study.compute import code
from pcr_study.compute.cache import Cache
from pcr_study.compute.checksums import Checksums
from pcr_study.compute.fingerprints import fingerprint
from pcr_study.compute.parallel import Workers
from pcr_study.compute.storage import is_intact, load_archive, save_archive
from pcr_study.data import images
from pcr_study.errors import InputError
from pcr_study.methods.pddwi.quality import save_diffusion
from pcr_study.methods.qus import planes
from pcr_study.methods.topotxr.baselines import radiomics_table
from pcr_study.methods.topotxr.cycles import measure_cycles
from pcr_study.methods.topotxr.models import topotxr_model
from pcr_study.methods.topotxr.quality import scene_of
from pcr_study.pipeline.check import scan_problems
from pcr_study.pipeline.evaluation import Model, evaluate
from pcr_study.pipeline.method import installed_methods
from pcr_study.pipeline.opening import open_study
from pcr_study.stats.auc import auc


def content(path) -> str:
    if path.read_text() == "bad":
        raise InputError("unreadable")
    return path.read_text()


def test_a_changed_file_is_never_answered_from_the_cache(tmp_path):
    path = tmp_path / "scan"
    for text in ("one", "two"):
        path.write_text(text)
        os.utime(path, (0, 0))
        assert Cache(tmp_path / "cache", Workers(1)).call(partial(content, path), "Reading") == text
        time.sleep(0.02)


def test_any_damaged_byte_is_noticed_or_harmless(tmp_path):
    path, tree = tmp_path / "entry.npz", {"name": "a", "picture": bytes(range(40))}
    save_archive(path, tree)
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 255]) + whole[place + 1 :])
        assert not is_intact(path) or load_archive(path) == tree, place


def test_all_failures_are_named_and_the_rest_is_kept(tmp_path):
    for name, text in {"a": "bad", "b": "good", "c": "bad"}.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=r"(?s)a: unreadable.*c: unreadable"):
        Cache(tmp_path, Workers(1)).map(
            {name: partial(content, tmp_path / name) for name in "abc"}, "Reading"
        )
    assert len(list(tmp_path.glob("content/*"))) == 1


@pytest.fixture
def study(tmp_path):
    simulate_cohort(tmp_path / "cohort", patients=90, modalities=[])
    return open_study(tmp_path / "cohort", tmp_path / "results", jobs=1)


def auc_of(study, estimator):
    """On two columns: the outcome itself, and noise."""
    outcome = study.cohort.patients["pcr"].astype(float)
    noise = np.random.default_rng(0).normal(size=len(outcome))
    inputs = pd.DataFrame({"signal": outcome, "noise": noise})
    return auc(evaluate(study, [Model("mine", "model", inputs, estimator)])[0].predictions).value


def through(function):
    return make_pipeline(FunctionTransformer(function), LogisticRegression())


def picking(name):
    return lambda table: table[[name]]


def test_pipelines_that_differ_in_a_lambda_or_a_closure_share_nothing(study):
    assert auc_of(study, through(lambda table: table[["signal"]])) == 1
    assert auc_of(study, through(lambda table: table[["noise"]])) < 0.7
    assert auc_of(study, through(picking("signal"))) == 1
    assert auc_of(study, through(picking("noise"))) < 0.7


def test_a_users_helper_module_counts_as_it_is_now(study, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "my_steps.py").write_text(
        "import my_helper\ndef step(table): return my_helper.pick(table)"
    )
    (tmp_path / "my_helper.py").write_text("NAME = 'signal'\ndef pick(table): return table[[NAME]]")
    steps, helper = map(importlib.import_module, ("my_steps", "my_helper"))
    assert auc_of(study, through(steps.step)) == 1
    helper.NAME = "noise"
    assert auc_of(study, through(steps.step)) < 0.7
    (tmp_path / "my_helper.py").write_text("def pick(table): return table[['signal']]")
    importlib.reload(helper)
    assert auc_of(study, through(steps.step)) == 1


def test_helpers_that_all_call_each_other_are_keyed_at_once(tmp_path):
    names = [f"step{number}" for number in range(30)]
    source = "\n".join(f"def {name}(): return {', '.join(names)}, SIZE" for name in names)
    keys = set()
    for size in (1, 2, 1):
        variables = {"__name__": "helpers", "SIZE": size}
        exec(source, variables)
        keys.add(fingerprint(variables["step0"], Checksums(tmp_path / "x")))
    assert len(keys) == 2


def test_a_frozen_estimator_counts_by_what_it_has_learnt(study):
    inputs = pd.DataFrame({"signal": [0, 1], "noise": 0})
    for labels, expected in (([0, 1], 1), ([1, 0], 0)):
        assert auc_of(study, FrozenEstimator(LogisticRegression().fit(inputs, labels))) == expected


@pytest.mark.parametrize(
    "make",
    [
        lambda: GridSearchCV(LogisticRegression(), {"C": [1, 2]}, cv=StratifiedKFold(3)),
        lambda: GridSearchCV(LogisticRegression(), {"C": range(1, 3)}),
        lambda: RandomForestClassifier(5, random_state=np.random.RandomState(0)),
    ],
    ids=["splitter", "range", "RandomState"],
)
def test_foreign_objects_are_cached(study, make):
    assert auc_of(study, make()) > 0.95
    stored = study.cache.files()
    assert auc_of(study, make()) > 0.95 and study.cache.files() == stored


def test_what_cannot_be_keyed_is_computed_every_time(tmp_path):
    lock = threading.Lock()
    calls = []

    def counted(number) -> int:
        with lock:
            calls.append(number)
        return number

    for _ in range(2):
        tasks = {number: partial(counted, number) for number in (1, 2)}
        entries = Cache(tmp_path, Workers(2)).map(tasks, "Counting")
        assert [entry.load() for entry in entries.values()] == [1, 2]
    assert calls == [1, 2, 1, 2]


def test_tables_that_differ_only_in_a_type_or_a_name_differ(tmp_path):
    table = pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5]})
    variants = [table.astype({"a": kind}) for kind in (int, float, "Int64", "category", str)]
    variants += [table.rename(columns=str.upper), table.rename(index=str), table[["b", "a"]]]
    assert len({fingerprint(each, Checksums(tmp_path / "x")) for each in variants}) == len(variants)


def test_a_users_class_has_one_key_in_every_process(tmp_path):
    script = """
from pathlib import Path
from sklearn.base import BaseEstimator
from pcr_study.compute.checksums import Checksums
from pcr_study.compute.fingerprints import fingerprint
class Mine(BaseEstimator):
    def __init__(self): super().__init__()
    def fit(self, X, y, sample_weight=None): return [name for name in X if name in {"a", "b", "c"}]
print(fingerprint(Mine(), Checksums(Path("none"))))
"""
    keys = {
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(keys) == 1


@pytest.fixture
def edit(monkeypatch):
    """Adds a line to one of our modules, as far as the cache can tell."""

    def add(module, line):
        name = f"pcr_study.{module}"
        monkeypatch.setitem(code._SOURCES, name, f"{code._SOURCES[name]}\n{line}")
        code.code_digest.cache_clear()

    yield add
    code.code_digest.cache_clear()


def test_code_counts_however_indirectly_it_is_used(edit):
    def digests():
        return [
            code.code_digest(f"pcr_study.methods.{name}") for name in ("topotxr.cycles", "qus.maps")
        ]

    before = digests()
    edit("topology.reduction", "changed = True")
    assert digests()[0] != before[0] and digests()[1] == before[1]


def test_trained_networks_outlive_all_that_does_not_change_them(tmp_path, edit, monkeypatch):
    simulate_cohort(tmp_path / "cohort", patients=10, modalities=["dce"])
    patients = pd.read_csv(tmp_path / "cohort/patients.csv").assign(pcr=[0, 1] * 5)
    patients.assign(split=["train"] * 8 + ["test"] * 2).to_csv(
        tmp_path / "cohort/patients.csv", index=False
    )

    def trained(out, *overrides):
        small = ["cnn.epochs=1", "cnn.max_voxels=1000", *overrides]
        study = open_study(tmp_path / "cohort", tmp_path / out, overrides=small, jobs=1)
        assert evaluate(study, [topotxr_model(study)])[0].fits
        return {(file.name, file.stat().st_mtime_ns) for file in study.out.glob("cache/fit/*")}

    first = trained("results")
    (tmp_path / "results").rename(tmp_path / "renamed")
    edit("plots.style", "BLUE = 'navy'")
    edit("models.cnn", "# a comment")
    installed = code._installed
    newer = {"matplotlib": {"matplotlib": "99"}}
    monkeypatch.setattr(code, "_installed", lambda name: newer.get(name) or installed(name))
    assert trained("renamed", "masking.ablation_dilation=3", "masking.ablation_kept=0.5") == first
    edit("models.streams", "changed = True")
    assert trained("renamed") > first


def test_a_setting_recomputes_only_what_depends_on_it(tmp_path):
    simulate_cohort(tmp_path / "cohort", patients=1, modalities=["dce"])

    def files(*overrides):
        study = open_study(tmp_path / "cohort", tmp_path / "results", overrides=overrides)
        entries = *measure_cycles(study).values(), topotxr_model(study).inputs.iloc[0, 0]
        return [entry.file for entry in entries]

    plain = files()
    assert files("cnn.epochs=3", "dwi.split_b=50", "masking.ablation_dilation=3") == plain
    cycles, network_input = files("cnn.spacing_mm=5")
    assert cycles == plain[0] and network_input != plain[1]
    assert not set(files("masking.floor=0.1")) & set(plain)


def test_full_size_diffusion_takes_little_disk_whatever_is_changed(tmp_path):
    simulate_cohort(tmp_path / "cohort", patients=1, modalities=["dwi"], full_size=True)
    for width in (5e-5, 6e-5):
        study = open_study(
            tmp_path / "cohort", tmp_path / "out", overrides=[f"dwi.adc_bin_width={width}"]
        )
        save_diffusion(study)
    assert len(list(study.out.glob("patients/*/T?_*.nii.gz"))) == 17
    assert sum(file.stat().st_size for file in study.out.rglob("*")) < 25e6


def test_no_file_is_decoded_more_than_twice(tmp_path, monkeypatch):
    simulate_cohort(tmp_path / "cohort", patients=2, jobs=1)
    decoded = Counter()

    def counting(read):
        return lambda path, **options: decoded.update([path]) or read(path, **options)

    monkeypatch.setattr(images, "_read_file", counting(images._read_file))
    monkeypatch.setattr(planes, "read_rf", counting(planes.read_rf))
    methods = list(installed_methods().values())
    steps = [
        lambda study: scan_problems(study, methods),
        lambda study: scene_of(study, "SIM0-0001"),
        radiomics_table,
        save_diffusion,
        *(method.models for method in methods),
    ]
    for step in steps:  # each notebook opens the study anew
        step(open_study(tmp_path / "cohort", tmp_path / "results", jobs=1))
    assert len(decoded) > 25 and max(decoded.values()) == 2, decoded.most_common(3)
