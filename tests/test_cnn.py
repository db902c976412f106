from copy import deepcopy

import numpy as np
import pytest
import torch

from pcr_study.models import training
from pcr_study.models.cnn import StreamCNN
from pcr_study.models.saving import from_state, to_state
from pcr_study.models.streams import Streams
from pcr_study.models.voxels import Patients

pytestmark = pytest.mark.quick

Y = np.arange(21) % 2
X = np.random.default_rng(0).random((21, 2, 12, 14, 16), np.float32) + Y.reshape(-1, 1, 1, 1, 1)
X = X.astype(np.float32)


def test_streams_equal_plain_convolutions():
    network, volumes = Streams((2, 33, 20, 41), 0).eval(), torch.rand(2, 2, 33, 20, 41)
    outputs = []
    for index, stream in enumerate(network.streams):
        values = volumes[:, index : index + 1]
        for layer in stream:
            values = (
                torch.nn.Conv3d.forward(layer, values)
                if isinstance(layer, torch.nn.Conv3d)
                else layer(values)
            )
        outputs.append(values.flatten(1))
    assert torch.allclose(network(volumes), network.head(torch.cat(outputs, 1)), atol=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_sparse_training_has_the_dense_gradients_and_statistics(seed):
    rng = np.random.default_rng(seed)
    shape = (2, *rng.integers(1, 70, 3))
    volumes = rng.normal(size=(6, *shape)) * (rng.random((6, *shape)) < 0.02)
    volumes[0] = 0  # a patient without cycles
    voxels = Patients(volumes, None).batch(range(6))
    torch.manual_seed(seed)
    sparse = Streams(shape, 0)
    dense = deepcopy(sparse)
    weights = torch.randn(6, 2)
    for network, batch in ((sparse, voxels), (dense, voxels.dense())):
        (network(batch) * weights).sum().backward()
    for ours, theirs in zip(sparse.parameters(), dense.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() <= 0.03 * theirs.grad.norm() + 1e-4
    for ours, theirs in zip(sparse.buffers(), dense.buffers(), strict=True):
        assert torch.allclose(ours, theirs, atol=1e-4, rtol=1e-3)


def test_attributions_of_sparse_inputs_add_up_to_the_log_odds():
    sparse = X * (np.random.default_rng(1).random(X.shape) < 0.03)
    model = StreamCNN(epochs=3).fit(sparse, Y)
    (parts,) = model.attributions(sparse[1:2], steps=128)
    empty, full = model.decision_function(np.stack([0 * sparse[1], sparse[1]]))
    assert parts.sum() == pytest.approx(full - empty, rel=0.1)
    assert not parts[sparse[1] == 0].any()


def test_files_and_arrays_and_saved_states_agree(tmp_path):
    files = [str(tmp_path / f"{index}.npz") for index in range(len(X))]
    for file, volumes in zip(files, X, strict=True):
        np.savez(file, volumes=volumes)
    model = StreamCNN(epochs=2, batch_size=4).fit(
        X, Y
    )  # 17 train, which would leave a batch of one
    assert np.array_equal(
        StreamCNN(epochs=2, batch_size=4).fit(files, Y).predict_proba(files), model.predict_proba(X)
    )
    assert np.array_equal(
        from_state(to_state(model)).predict_proba(X[3:5]), model.predict_proba(X)[3:5]
    )


def test_an_interrupted_fit_resumes_to_the_same_network(tmp_path, monkeypatch):
    model, epoch, run = (
        StreamCNN(epochs=4, checkpoints=str(tmp_path), checkpoint_seconds=0),
        training._epoch,
        [],
    )

    def failing_once(self, *arguments):
        run.append(arguments[-1])
        if len(run) == 3:
            raise KeyboardInterrupt
        return epoch(self, *arguments)

    monkeypatch.setattr(training, "_epoch", failing_once)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y)
    model.fit(X, Y)
    assert run == [0, 1, 2, 2, 3] and not list(tmp_path.iterdir())
    assert np.array_equal(model.history_, StreamCNN(epochs=4).fit(X, Y).history_)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_one_stream_learns_in_either_precision(precision):
    model = StreamCNN(epochs=4, streams=[1], precision=precision).fit(X, Y)
    assert model.shape_[0] == 1 and (model.predict(X) == Y).mean() > 0.9
