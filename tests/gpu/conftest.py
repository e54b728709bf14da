"""The GPU backend in four forms: with cuDF and without, on the stand-in and on a real GPU."""

import pytest

from nvtab import Dataset
from nvtab.backend import choice
from nvtab.backend.gpu import GpuBackend
from tests.gpu import stand_in as stand_ins

FORMS = {
    "stand-in": stand_ins.WITHOUT_CUDF,
    "stand-in-cudf": stand_ins.WITH_CUDF,
    "cupy": GpuBackend.of("nvtab.backend.gpu", "cupy", "no_cudf"),
    "cudf": choice.GPU,
}
STAND_INS, REAL = list(FORMS)[:2], [pytest.param(n, marks=pytest.mark.gpu) for n in list(FORMS)[2:]]


def _in_use(form, monkeypatch):
    backend = FORMS[form]
    if form == "cudf" and not backend.has_cudf:
        pytest.skip("it needs cuDF")
    monkeypatch.setattr(choice, "GPU", backend)
    return backend


def _by_default(backend, monkeypatch):
    """Datasets take the GPU unless told otherwise, so that helpers need no `cpu=False`."""
    initialise = Dataset.__init__

    def on_the_gpu(self, *arguments, cpu=None, **options):
        initialise(self, *arguments, cpu=cpu, **options)
        self._cpu = bool(self._cpu)

    if not backend.has_cudf:
        monkeypatch.setattr(Dataset, "__init__", on_the_gpu)
    return backend


@pytest.fixture(params=STAND_INS)
def stand_in(request, monkeypatch, _only_marked_tests_use_a_gpu):
    return _in_use(request.param, monkeypatch)


@pytest.fixture(params=[*STAND_INS, *REAL])
def gpu(request, monkeypatch, _only_marked_tests_use_a_gpu):
    return _by_default(_in_use(request.param, monkeypatch), monkeypatch)


@pytest.fixture(params=["stand-in-cudf", REAL[1]])
def with_cudf(request, monkeypatch, _only_marked_tests_use_a_gpu):
    return _in_use(request.param, monkeypatch)
