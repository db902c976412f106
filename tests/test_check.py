import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import SimpleITK as sitk
from conftest import command
from dicom_writer import write_series

from pcr_study.cohorts.simulation import simulate_cohort
from pcr_study.data.geometry import to_array, to_image
from pcr_study.data.images import read_volumes
from pcr_study.pipeline.check import check_cohort
from pcr_study.pipeline.runner import dry_run, run_study


def test_one_check_names_every_planted_fault(tmp_path):
    cohort = tmp_path / "cohort"
    simulate_cohort(cohort, patients=10, modalities=["dce"])
    assert "ready" in command("check", cohort)
    scans, volume = (
        pd.read_csv(cohort / "scans.csv"),
        np.random.default_rng(0).integers(0, 99, (8, 9, 9)),
    )

    def dce(number):
        return cohort / f"scans/SIM0-{number:04d}/dce.nii.gz"

    def as_dicom(number):
        scans.loc[scans["path"] == str(dce(number).relative_to(cohort)), "path"] = f"dicom{number}"
        return write_series(cohort / f"dicom{number}", [volume + number])

    dce(1).unlink()
    dce(2).write_bytes(dce(2).read_bytes()[:5000])
    dce(3).write_text("not an image")
    as_dicom(4)[3].unlink()
    shutil.copy(as_dicom(5)[2], cohort / "dicom5/copy.dcm")
    as_dicom(6), as_dicom(6)
    mask = sitk.ReadImage(dce(7).with_name("tumour.nii.gz"))
    mask.SetOrigin((900, 0, 0))
    sitk.WriteImage(mask, dce(7).with_name("tumour.nii.gz"))
    sitk.WriteImage(sitk.ReadImage(dce(8)), cohort / "copy.nrrd")
    scans.loc[scans["path"] == str(dce(9).relative_to(cohort)), "path"] = "copy.nrrd"
    scans.loc[len(scans)] = ["STRANGER", "T0", "dce", "copy.nrrd"]
    scans.to_csv(cohort / "scans.csv", index=False)

    lines = command("check", cohort, code=2).splitlines()
    faults = {
        1: "does not exist",
        2: "truncated",
        3: "not NIfTI",
        4: "missing slice",
        5: "doubled slice",
        6: "mixes 2 series",
        7: "off its image",
        9: "same scan as SIM0-0008",
    }
    for number, fault in faults.items():
        assert any(f"SIM0-{number:04d}" in line and fault in line for line in lines), fault
    assert any("STRANGER is not in the patient table" in line for line in lines)
    assert any("too small" in line for line in lines) and not any(
        "SIM0-0010" in line for line in lines
    )


def test_mistakes_are_one_message_and_no_folder_is_taken_over(tmp_path):
    simulate_cohort(tmp_path / "cohort", modalities=[])
    run = ["run", tmp_path / "cohort", "--out"]
    assert "not made by pcr-study" in command(*run, tmp_path / "cohort", code=2)
    assert "did you mean masking.kept" in command(
        *run, tmp_path / "out", "--set", "masking.kep=1", code=2
    )
    assert "--only takes" in command(*run, tmp_path / "out", "--only", "mri", code=2)
    assert "not empty" in command("simulate", tmp_path / "cohort", code=2)


def test_a_run_with_nothing_to_do_leaves_the_earlier_results(tmp_path):
    results = tmp_path / "results"
    results.mkdir()
    (tmp_path / "patients.csv").write_text("patient_id\na\n")
    (results / "run.json").write_text('{"pcr_study_results": 1, "status": "finished"}')
    (results / "report.html").write_text("earlier")
    assert run_study(tmp_path, results, only=["qus"]).read_text() == "earlier"


def test_an_implausible_region_stops_the_run_with_a_picture(tmp_path):
    cohort = tmp_path / "cohort"
    simulate_cohort(cohort, patients=3, modalities=["dce"], jobs=1)
    path = cohort / "scans/SIM0-0002/dce.nii.gz"
    rng = np.random.default_rng(0)
    phases = read_volumes(path)
    noise = rng.rayleigh(size=to_array(phases[0]).shape)
    enhancing = [to_image((1 + number) * noise, phase) for number, phase in enumerate(phases)]
    sitk.WriteImage(sitk.JoinSeries(enhancing), path)
    problems, _ = check_cohort(cohort, jobs=1)
    assert len(problems) == 1 and "SIM0-0002" in problems[0] and "implausible" in problems[0]
    message = command("run", cohort, "--out", tmp_path / "out", "--jobs", 1, code=2)
    picture = tmp_path / "out/patients/SIM0-0002/qc_region.png"
    assert str(picture) in message and "SIM0-0001" not in message
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_a_dry_run_counts_every_fit_and_writes_nothing(tmp_path):
    simulate_cohort(tmp_path / "cohort", patients=18, modalities=["dce"], jobs=1)
    arguments = tmp_path / "cohort", tmp_path / "out"
    message = command("run", arguments[0], "--out", arguments[1], "--dry-run", "--jobs", 1)
    # In 3 folds: two networks, seven ablations, and two audits on real and on shuffled labels.
    assert "39 networks" in message and "3 more fits" in message and "MB of disk" in message
    plain, paper = (dry_run(*arguments, preset=preset, jobs=1) for preset in (None, "paper"))
    assert paper.seconds["12_cnn_training"] > 100 * plain.seconds["12_cnn_training"]
    assert not (tmp_path / "out").exists()


def test_ctrl_c_in_a_notebook_ends_the_run_quietly(tmp_path):
    simulate_cohort(tmp_path / "cohort", patients=200, modalities=[])
    program = Path(sys.executable).with_name("pcr-study")
    run = subprocess.Popen(
        [program, "run", tmp_path / "cohort", "--out", tmp_path / "out"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    assert any("02_clinical; about" in line for line in run.stdout)
    while not any(tmp_path.glob("out/cache/fit/*.npz")) and run.poll() is None:
        time.sleep(0.01)
    run.send_signal(signal.SIGINT)
    assert "Traceback" not in run.communicate(timeout=120)[0]
    assert run.returncode == 130 and not (tmp_path / "out/report.html").exists()
