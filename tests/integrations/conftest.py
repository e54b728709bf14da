"""What the servers' tests share. They run with `make test-integrations`."""

import os

import pytest

from tests.integrations.movies import trained

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session")
def movies(tmp_path_factory):
    """A `Movies`: the model's folder, its workflow, raw rows and their offline scores."""
    return trained(tmp_path_factory.mktemp("movies") / "model")
