from dataclasses import replace

import dask
import pytest
from hypothesis import HealthCheck, settings

from nvtab.backend import choice
from nvtab.backend.gpu import GpuBackend
from nvtab.engine import Workers
from tests.s3 import s3  # noqa: F401 (a fixture)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _workers_do_not_profile_themselves():
    """Dask's profiler polls sys._current_frames(), which can deadlock CPython 3.11."""
    with (
        pytest.MonkeyPatch.context() as patch,
        dask.config.set({"distributed.worker.profile.enabled": False}),
    ):
        patch.setenv("DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED", "False")
        yield


@pytest.fixture(autouse=True)
def _nothing_lands_in_the_working_directory(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cwd")
    monkeypatch.chdir(folder)
    yield
    assert not [path.name for path in folder.iterdir() if path.name != ".hypothesis"]


@pytest.fixture(autouse=True)
def _only_marked_tests_use_a_gpu(request, monkeypatch):
    if request.node.get_closest_marker("gpu") is None:
        monkeypatch.setattr(choice, "GPU", GpuBackend.of("", "no_cupy_here", "no_cudf_here"))
    elif choice.GPU.problem:
        pytest.skip(f"it needs a GPU, but {choice.GPU.problem}")


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    """A scheduler and two workers on loopback. It is not the default client, so tests opt in."""
    from tests.clusters import Cluster

    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster.client


@pytest.fixture
def little_memory(monkeypatch):
    """Work is planned as if each process had 300 kB, so a few thousand keys must be sharded."""
    present = Workers.present

    def small(client, cpu):
        return replace(present(client, cpu), memory_per_thread=300_000, memory_per_process=300_000)

    monkeypatch.setattr(Workers, "present", small)


@pytest.fixture(params=["threads", "cluster"])
def any_client(request):
    return request.getfixturevalue("client") if request.param == "cluster" else None
