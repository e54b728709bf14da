"""The torch loader and training on a CUDA device. The same checks run on the CPU, with gloo."""

import numpy as np
import pytest

import nvtab as nvt
from tests.loader.data import uneven_files

torch = pytest.importorskip("torch")

from nvtab.loader.torch import TorchAsyncItr  # noqa: E402
from nvtab.training import Hyperparameters, Placement, loop, model_fn, train  # noqa: E402
from tests.training.models import Plain, encoded_clicks  # noqa: E402


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


def test_batches_reach_the_device_from_either_backend(device, tmp_path):
    uneven_files(tmp_path)

    def batches(cpu, device):
        data = nvt.Dataset(tmp_path, npartitions=3, cpu=cpu)
        loader = TorchAsyncItr(data, ["row"], ["pair"], [], 50, shuffle=True, seed=1, device=device)
        found = [tensor for cats, conts, _ in loader for tensor in (cats, conts)]
        assert {tensor.device.type for tensor in found} == {device}
        return [tensor.tolist() for tensor in found]

    expected = batches(True, "cpu")
    assert sorted(row for cats in expected[::2] for (row,) in cats) == list(range(421))
    for cpu in [True, False] if device == "cuda" else [True]:
        assert batches(cpu, device) == expected


def test_training_in_a_process_group_gives_the_weights_of_one_cpu(device, tmp_path, monkeypatch):
    """One rank, as NCCL takes no two on one card. It is made to use DDP and its group anyway."""
    encoded_clicks(tmp_path)
    settings = Hyperparameters(batch_size=50, optimizer="sgd", learning_rate=0.1, seed=3)

    def weights(name, gpus):
        data = [nvt.Dataset(tmp_path / part, cpu=True) for part in ("train", "valid")]
        place = Placement(["127.0.0.1"], "127.0.0.1", processes_per_host=1, gpus=gpus)
        train(*data, tmp_path / name, settings, factory=Plain, placement=place)
        return torch.load(tmp_path / name / "model.pth", "cpu", weights_only=True)

    expected, start = weights("alone", 0), loop._Rank.__init__

    def in_a_group(self, *arguments):
        start(self, *arguments)
        self.is_alone = False

    monkeypatch.setattr(loop._Rank, "__init__", in_a_group)
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        monkeypatch.setenv(name, "lo")
    backend, store = "nccl" if device == "cuda" else "gloo", torch.distributed.HashStore()
    torch.distributed.init_process_group(backend, store=store, rank=0, world_size=1)
    try:
        found = weights("in a group", int(device == "cuda"))
    finally:
        torch.distributed.destroy_process_group()
    for name, tensor in expected.items():
        np.testing.assert_allclose(found[name], tensor, atol=1e-4)


def test_the_default_model_learns_on_every_card(device, tmp_path):
    encoded_clicks(tmp_path)
    backend, gpus = ("nccl", None) if device == "cuda" else ("gloo", 0)
    settings = Hyperparameters(batch_size=50, epochs=4, learning_rate=0.01, backend=backend)
    place = Placement(["127.0.0.1"], "127.0.0.1", gpus=gpus)
    found = train(tmp_path / "train", tmp_path / "valid", tmp_path / "m", settings, placement=place)
    assert found["auc"] > 0.75 and isinstance(model_fn(tmp_path / "m"), torch.nn.Module)
