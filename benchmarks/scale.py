"""Time and memory for each patient at the papers' sizes, and from 100 to 1,000 patients."""

import resource
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK as sitk
from common import in_fresh_process, report, seconds

from pcr_study.cohorts.simulation import simulate_cohort
from pcr_study.compute.parallel import release_workers
from pcr_study.errors import InputError
from pcr_study.pipeline.check import scan_problems
from pcr_study.pipeline.method import installed_methods
from pcr_study.pipeline.opening import open_study
from pcr_study.simulate.dce import breast_phantom


def stages(modality):
    """The method of this modality, and its measurements."""
    if modality == "dce":
        from pcr_study.methods.topotxr.models import topotxr_model
        from pcr_study.methods.topotxr.quality import save_cycles

        return "topotxr", {"cycles and radiomics": save_cycles, "network input": topotxr_model}
    from pcr_study.methods.pddwi.quality import save_diffusion
    from pcr_study.methods.qus.quality import save_ultrasound

    if modality == "dwi":
        return "pddwi", {"maps and features": save_diffusion}
    return "qus", {"maps and features": save_ultrasound}


def time_stages(folder, modality):
    """In one process, without the imports. Also returns the bytes that were written."""
    with TemporaryDirectory() as out:
        study = open_study(folder / "cohort", out, jobs=1)
        name, measurements = stages(modality)
        method = installed_methods()[name]
        work = {"check": lambda study: scan_problems(study, [method])} | measurements
        times = {name: seconds(lambda stage=stage: stage(study), 1) for name, stage in work.items()}
        return times, sum(path.stat().st_size for path in Path(out).rglob("*") if path.is_file())


def time_cohort(folder):
    from pcr_study.methods.topotxr.cycles import measure_cycles

    time = seconds(lambda: measure_cycles(open_study(folder / "cohort", folder / "results")), 1)
    release_workers()
    return time


def under_a_memory_cap(folder):
    from pcr_study.methods.topotxr.cycles import measure_cycles

    resource.setrlimit(resource.RLIMIT_RSS, (10**9, 10**9))
    resource.setrlimit(resource.RLIMIT_AS, (3 * 10**9, 3 * 10**9))
    try:
        measure_cycles(open_study(folder / "cohort", folder / "capped", jobs=1))
    except InputError as error:
        return str(error)
    return "not refused"


def full_size(folder, title, modality, patients):
    (times, disk), memory = in_fresh_process(time_stages, folder, modality)
    parts = ", ".join(f"{name} {time:.1f} s" for name, time in times.items())
    report(
        title,
        f"{parts}; peak {memory / 1e9:.1f} GB; {disk / 1e6:.0f} MB of disk. "
        f"Projected for {patients} patients: "
        f"{patients * sum(times.values()) / 60:.0f} core-minutes",
    )


def main():
    sizes = [
        ("DCE 60 × 256 × 256", "dce", 162),
        ("DWI 30 × 256 × 256, 4 b-values, 3 visits", "dwi", 191),
        ("RF 512 × 2080, 5 planes, with its phantom", "rf", 100),
    ]
    for title, modality, patients in sizes:
        with TemporaryDirectory() as name:
            folder = Path(name)
            simulate_cohort(folder / "cohort", patients=1, modalities=[modality], full_size=True)
            full_size(folder, title, modality, patients)
            if modality == "dce":
                large = breast_phantom(
                    np.random.default_rng(0), shape=(160, 448, 448), layout="axial"
                )
                sitk.WriteImage(
                    sitk.JoinSeries(large.phases),
                    next(folder.rglob("dce.nii.gz")),
                    compressionLevel=1,
                )
                sitk.WriteImage(large.regions["tumour"], next(folder.rglob("tumour.nii.gz")))
                (folder / "cohort/patients.csv").write_text(
                    "patient_id,laterality\nSIM0-0001,left\n"
                )
                full_size(folder, "DCE 160 × 448 × 448", "dce", 162)
                report("The same, capped at 1 GB", in_fresh_process(under_a_memory_cap, folder)[0])
    for patients in (100, 1000):
        with TemporaryDirectory() as name:
            simulate_cohort(Path(name, "cohort"), patients=patients, modalities=["dce"])
            time, memory = in_fresh_process(time_cohort, Path(name))
            report(
                f"Check and cycles of {patients:,} small patients",
                f"{time:.0f} s, peak {memory / 1e6:.0f} MB in the main process",
            )


if __name__ == "__main__":
    main()
