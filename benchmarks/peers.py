"""Each fast path against the plain way of doing the same, on one thread."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK as sitk
import torch
from common import report, seconds, series
from exams import read_exam
from gudhi.representations import SlicedWassersteinDistance
from radiomics.featureextractor import RadiomicsFeatureExtractor
from scipy.spatial.distance import pdist
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from pcr_study.data.geometry import to_array, to_image
from pcr_study.dwi.decomposition import decompose
from pcr_study.features.radiomics import extract_features
from pcr_study.methods.topotxr.models import topotxr_model
from pcr_study.models.cnn import StreamCNN
from pcr_study.models.tiny import LEARNING_RATE, PENALTY, fit_networks, network_probabilities
from pcr_study.models.training import new_optimiser, session, step
from pcr_study.models.voxels import Patients
from pcr_study.pipeline.opening import open_study
from pcr_study.qus.calibration import Phantom, calibrate
from pcr_study.qus.maps import parametric_maps
from pcr_study.qus.rf import RF
from pcr_study.simulate.dwi import B_VALUES, diffusion_phantom, ivim_signal
from pcr_study.simulate.rf import Probe, Tissue, rf_frame
from pcr_study.topology.distances import sliced_summary

RNG = np.random.default_rng(7)


def step_seconds(volumes, stock=False):
    """A batch of two, in float32. `stock` is dense, with torch's own convolution and layout."""
    model = StreamCNN(precision="float32", device="cpu")
    batch = Patients(volumes[None], None).batch([0, 0])
    batch = batch.dense() if stock else batch
    with session(model, volumes.shape) as network:
        for stream in network.streams if stock else ():
            for index in range(0, len(stream), 3):
                stream[index] = torch.nn.Conv3d(
                    stream[index].in_channels, stream[index].out_channels, 3, 2, 1, bias=False
                )
        optimiser = new_optimiser(model, network)
        return seconds(
            lambda: step(model, network, optimiser, batch, np.array([0, 1]), np.ones(2)), 2
        )


def network():
    with TemporaryDirectory() as folder:
        Path(folder, "patients.csv").write_text("patient_id\nP\n")
        Path(folder, "scans.csv").write_text(f"patient_id,kind,path\nP,dce,{series(3)}\n")
        study = open_study(folder, Path(folder, "results"))
        volumes = topotxr_model(study).inputs.iloc[0, 0].load().volumes.astype(np.float32)
    padded = np.pad(volumes, [(0, 0), *((0, 256 - side) for side in volumes.shape[1:])])
    paper = step_seconds(padded, stock=True)
    report("Training step on 256³, batch 2, with torch's convolution", f"{paper:.2f} s")
    shape = " × ".join(map(str, volumes.shape[1:]))
    for title, stock in (("torch's convolution", True), ("the active voxels only", False)):
        time = step_seconds(volumes, stock)
        report(f"The step on {shape}, {title}", f"{time:.3f} s, {paper / time:.0f} times faster")


def radiomics():
    phantom = diffusion_phantom(
        RNG, diffusion=1e-3, fraction=0.1, radius_mm=14.5, shape=(30, 256, 256)
    )
    image, mask = (
        to_image(to_array(phantom.images[0]).astype(np.float32), phantom.tumour),
        phantom.tumour,
    )
    real = read_exam("ISPY1_1002")
    for title, scan, region, options in (
        ("ISPY1_1002's tumour", real.after, real.tumour, {}),
        ("a simulated tumour", image, mask, {}),
        ("that tumour, resampled", image, mask, {"resampledPixelSpacing": [1.27, 1.27, 4]}),
    ):
        report(
            f"Radiomics of {title}, {to_array(region).sum():,} voxels",
            against_stock(scan, region, options),
        )


def against_stock(image, mask, options):
    def stock():
        return RadiomicsFeatureExtractor(**options).execute(image, mask)

    def ours():
        return extract_features(image, mask, **options)

    expected = stock()
    assert all(np.isclose(value, expected[name], rtol=1e-6) for name, value in ours().items())
    # In turns, so that both meet the same changes in the machine's speed.
    time, theirs = np.min([[seconds(ours), seconds(stock, 1)] for _ in range(15)], axis=0)
    return f"{1e3 * time:.0f} ms, {theirs / time:.1f} times a stock call's speed"


def distances():
    diagrams = [np.sort(-RNG.gamma(3, 0.6, (30_000, 2))) for _ in range(162)]
    found = []
    ours = seconds(
        lambda: found.append(pdist([sliced_summary(each) for each in diagrams], "cityblock")), 1
    )
    peer = SlicedWassersteinDistance(num_directions=10).fit(diagrams[:8])
    theirs = seconds(lambda: found.append(peer.transform(diagrams[:8])), 1) / 28 * len(found[0])
    error = np.abs(found[0][:7] / found[1][0, 1:] - 1).max()
    report(
        "Sliced Wasserstein, 162 diagrams of 30,000 points",
        f"{ours:.1f} s, {theirs / ours:.0f} times GUDHI's speed (from 28 pairs), within "
        f"{error:.1%}",
    )


def diffusion():
    signal, b = RNG.uniform(100, 900, (4, 30, 256, 256)).astype(np.float32), np.array(B_VALUES)
    voxels = np.log(signal.reshape(4, -1).T[:3000])
    loop = seconds(
        lambda: [
            np.polyfit(b[rows], voxel[rows], 1)
            for voxel in voxels
            for rows in (slice(2), slice(1, 4), slice(4))
        ]
    )
    ours = seconds(lambda: decompose(signal, B_VALUES))
    report(
        "Four DWI maps of 30 × 256 × 256",
        f"{ours:.2f} s, {loop / 3000 * signal[0].size / ours:,.0f} times a polyfit loop's speed",
    )
    for pseudo in (0.005, 0.01, 0.02, 0.05):
        maps = decompose(ivim_signal(B_VALUES, 1e-3, 0.1, pseudo), B_VALUES)
        report(
            f"Bias at D = 0.001, F = 0.1, D* = {pseudo}",
            f"ADC 100-800 {maps['ADC 100-800'] / 1e-3 - 1:+.1%}, F {maps['F'] / 0.1 - 1:+.0%}",
        )


def ultrasound():
    probe, glass, table = Probe(512, 2080, 40, 60 / 512), Tissue(0.6, 40, 22), np.arange(1.0, 13)
    rf, reference = (
        RF(rf_frame(RNG, tissue, probe=probe, noise=1e-7)[None], 40, 60 / 512)
        for tissue in (Tissue(), glass)
    )
    phantom, frequencies, taper = (
        Phantom(0.6, 1540, table, 10 * glass.amplitude(table) ** 2),
        np.fft.rfftfreq(256, 1 / 40),
        np.hanning(104),
    )
    band = (frequencies >= 3) & (frequencies <= 8)

    def loop():
        for column in range(496):
            for row in range(0, 60, 6):
                power = (
                    np.abs(
                        np.fft.rfft(
                            rf.samples[0, column : column + 17, row : row + 104] * taper, 256
                        )
                    )
                    ** 2
                )
                np.polyfit(frequencies[band], 10 * np.log10(power.mean(axis=0)[band]), 1)

    rate, ready = 4960 / seconds(loop), calibrate(reference, band_mhz=(3, 8))
    report("An rfft and polyfit loop", f"{rate:,.0f} windows a second")
    for title, options in (
        ("MBF, SS and SI", {"names": ["MBF", "SS", "SI"]}),
        ("All six maps", {}),
    ):
        times = [
            seconds(
                lambda given=given, options=options: parametric_maps(
                    rf, given, phantom=phantom, band_mhz=(3, 8), **options
                )
            )
            for given in (ready, reference)
        ]
        ratios = [163_680 / time / rate for time in times]
        report(
            f"{title} of a 512 × 2080 frame",
            f"{times[0]:.2f} s, {ratios[0]:.0f} times the loop; {ratios[1]:.0f} with the "
            "phantom's analysis",
        )


def tiny_networks():
    y = np.arange(524) % 2
    X = RNG.normal(size=(210, 524, 5)) + np.outer(y - 0.5, [1, 1, 0, 0, 0])
    sizes, ours, theirs = range(1, 11), [], []
    time = (
        seconds(lambda: ours.append([fit_networks(X[:, :24], y[:24], size, RNG) for size in sizes]))
        / 2100
    )

    def peer(size, each):
        return MLPClassifier(
            (size,),
            "tanh",
            alpha=PENALTY,
            learning_rate_init=LEARNING_RATE,
            n_iter_no_change=200,
            random_state=size,
        ).fit(each[:24], y[:24])

    with warnings.catch_warnings(action="ignore"):
        loop = (
            seconds(
                lambda: theirs.extend([peer(size, each) for each in X[:15]] for size in sizes), 1
            )
            / 150
        )
    scores = (
        [
            scored
            for weights in ours[0]
            for scored in network_probabilities(weights, X[:, 24:])[:15]
        ],
        [
            model.predict_proba(each[24:])[:, 1]
            for models in theirs
            for model, each in zip(models, X, strict=False)
        ],
    )
    aucs = [np.mean([roc_auc_score(y[24:], scored) for scored in each]) for each in scores]
    report(
        "Tiny networks, 200 epochs",
        f"{1 / time:,.0f} fits a second, {loop / time:.0f} times MLPClassifier's; test AUC "
        f"{aucs[0]:.3f} against {aucs[1]:.3f}",
    )


if __name__ == "__main__":
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    with threadpool_limits(1):
        for benchmark in (radiomics, distances, diffusion, ultrasound, tiny_networks, network):
            benchmark()
