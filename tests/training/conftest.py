import pytest

from tests.training.models import encoded_clicks


@pytest.fixture
def clicks(tmp_path):
    encoded_clicks(tmp_path).save(tmp_path / "workflow")
    return tmp_path / "train", tmp_path / "valid"
