"""Do the methods find what was planted, and nothing in null cohorts? At the demo's settings."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import report

from pcr_study.cohorts.simulation import simulate_cohort
from pcr_study.pipeline.clinical import receptor_model
from pcr_study.pipeline.evaluation import evaluate
from pcr_study.pipeline.method import installed_methods
from pcr_study.pipeline.opening import open_study
from pcr_study.stats.auc import auc, auc_difference
from pcr_study.stats.calibration import calibration_estimates

MODELS = {
    "topotxr": ("dce", ["TopoTxR", "topology summaries"]),
    "pddwi": ("dwi", ["PD-DWI T0-T2", "ADC 0-800 T0-T2"]),
    "qus": ("rf", ["ANN"]),
    "volume": ("visits", ["receptors + volume T0-T3"]),
}


def predictions(method, patients, seed, effect):
    modality, names = MODELS[method]
    with TemporaryDirectory() as folder:
        cohort = Path(folder, "cohort")
        simulate_cohort(cohort, patients=patients, seed=seed, effect=effect, modalities=[modality])
        study = open_study(cohort, Path(folder, "results"))
        offered = installed_methods()[method].models(study)
        found = {model.name: model for model in offered if model.outcome in ("", "pcr")}
        models = [*(found[name] for name in names), *receptor_model(study)]
        return [result.predictions for result in evaluate(study, models)]


def over_seeds(title, method, patients, seeds, effect):
    cohorts = [predictions(method, patients, seed, effect) for seed in seeds]
    *by_model, receptors = zip(*cohorts, strict=True)
    for name, tables in zip(MODELS[method][1], by_model, strict=True):
        aucs = [auc(table).value for table in tables]
        gains = [auc_difference(*pair).value for pair in zip(tables, receptors, strict=True)]
        text = f"mean {np.mean(aucs):.3f}: {', '.join(f'{value:.2f}' for value in aucs)}"
        text += f"; gain over receptors {np.mean(gains):+.2f}"
        if effect:
            slopes = [calibration_estimates(table)["calibration_slope"].value for table in tables]
            text += f"; calibration slope {np.mean(slopes):.2f}"
        report(f"{name}, {title}", text)


def main(methods):
    if "topotxr" in methods:
        over_seeds("three cohorts of 180, effect 1", "topotxr", 180, (201, 202, 203), 1)
    if "pddwi" in methods:
        decomposed, overall, _ = predictions("pddwi", 120, 1, 1)
        report("PD-DWI; ADC 0-800, 120 patients, effect 1", f"{auc(decomposed)}; {auc(overall)}")
        report("Their paired difference", f"{auc_difference(decomposed, overall)}")
    if "qus" in methods:
        over_seeds("three cohorts of 120, effect 1", "qus", 120, (201, 202, 203), 1)
    if "volume" in methods:
        over_seeds("three cohorts of 60, effect 1", "volume", 60, (201, 202, 203), 1)
    for method in methods:
        over_seeds("ten null cohorts of 60", method, 60, range(101, 111), 0)


if __name__ == "__main__":
    main(sys.argv[1:] or list(MODELS))
