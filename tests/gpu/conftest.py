import pytest

from nvtab.backend import choice
from nvtab.backend.gpu import GpuBackend


@pytest.fixture
def stand_in(monkeypatch, _only_marked_tests_use_a_gpu):
    monkeypatch.setattr(choice, "GPU", GpuBackend.of("tests.gpu.stand_in", "pandas"))
    return choice.GPU


@pytest.fixture(params=["stand-in", pytest.param("cudf", marks=pytest.mark.gpu)])
def gpu(request):
    return request.getfixturevalue("stand_in") if request.param == "stand-in" else choice.GPU
