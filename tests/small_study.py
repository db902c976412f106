"""One small cohort with every modality, awkward text and an excluded patient, and its run."""

import hashlib
import re

import pandas as pd
import pytest
from conftest import fresh_command, two_workers
from dicom_writer import write_series

from pcr_study.cohorts.simulation import simulate_cohort
from pcr_study.data.geometry import spacing_of, to_array, to_standard
from pcr_study.data.images import read_volumes

AWKWARD = ["../../escape", "<script>alert(1)</script>", "=1+1", r"Zoë \input{x} $5_%"]
SMALL = [
    "evaluation.shuffles=1", "cnn.max_voxels=2000", "cnn.epochs=2", "cnn.candidates=1",
    "masking.ablation_kept=0.9", "masking.ablation_dilation=2", "baselines.trees=5",
    "boosting.candidates=1", "boosting.trees=10", "networks.max_sets=1", "networks.hidden=2",
]  # fmt: skip
OPTIONS = [part for setting in SMALL for part in ("--set", setting)]


def checksums(folder):
    return {
        path: hashlib.sha256(path.read_bytes()).digest()
        for path in folder.rglob("*")
        if path.is_file()
    }


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("a study {é}")
    cohort = home / "cohort"
    simulate_cohort(cohort, patients=18, effect=2)
    patients, scans = (pd.read_csv(cohort / f"{name}.csv") for name in ("patients", "scans"))
    phases = [to_standard(phase) for phase in read_volumes(cohort / "scans/SIM0-0005/dce.nii.gz")]
    secrets = {"PatientName": "Plantedname^Jane", "PatientBirthDate": "19570321"}
    write_series(
        cohort / "Plantedname",
        [to_array(phase) for phase in phases],
        spacing=spacing_of(phases[0]),
        **secrets,
    )
    scans = scans[scans["path"] != "scans/SIM0-0005/tumour.nii.gz"].replace(
        "scans/SIM0-0005/dce.nii.gz", "Plantedname"
    )
    scans = scans[(scans["patient_id"] != "SIM0-0006") | ~scans["kind"].str.startswith("rf")]
    renamed = dict(zip(patients["patient_id"], AWKWARD, strict=False))
    patients = patients.replace(renamed).assign(pcr=[1, 0] * 9, treatment=AWKWARD[1:3] * 9)
    withdrawn = pd.DataFrame(
        {"patient_id": ["SIM0-0019"], "exclude": "a second cancer of SIM0-0007"}
    )
    pd.concat([patients, withdrawn]).to_csv(cohort / "patients.csv", index=False)
    scans.replace(renamed).to_csv(cohort / "scans.csv", index=False)
    (cohort / "features").mkdir()
    patients[["patient_id", "age", "pcr"]].rename(columns={"age": AWKWARD[1]}).to_csv(
        cohort / "features/<i>$a_b$.csv", index=False
    )
    before = checksums(cohort)
    with two_workers():
        told = fresh_command("run", cohort, "--out", home / "results", *OPTIONS)
    assert "In all, about" in told and re.search(r"\[14/14\] 42_methods; about .* left", told)
    assert checksums(cohort) == before
    return home
