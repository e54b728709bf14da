"""What a model folder's files tell about its scores."""

import json
from functools import partial

import pytest
import torch

from nvtab.errors import DataError
from nvtab.serving import Predictor
from tests.serving.scoring import assert_scores, click_graph, clicks, offline, trained


def test_a_partial_of_a_loss_on_logits_gives_probabilities(tmp_path):
    on_logits = torch.nn.functional.binary_cross_entropy_with_logits
    loss = partial(on_logits, pos_weight=torch.tensor(2.0))
    workflow = trained(tmp_path, click_graph(), clicks(), loss=loss)
    expected = offline(tmp_path, workflow, clicks()).sigmoid()
    assert_scores(Predictor.load(tmp_path).predict(clicks()), expected)


@pytest.mark.parametrize("damaged", ['{"epoch": ', "7"])
def test_damaged_metrics_matter_only_to_a_folder_that_does_not_name_its_loss(tmp_path, damaged):
    workflow = trained(tmp_path, click_graph(), clicks())
    expected = offline(tmp_path, workflow, clicks()).sigmoid()
    (tmp_path / "metrics.json").write_text(damaged)
    assert_scores(Predictor.load(tmp_path).predict(clicks()), expected)

    description = json.loads((tmp_path / "model.json").read_text())
    del description["loss"], description["binary_labels"]
    (tmp_path / "model.json").write_text(json.dumps(description))
    with pytest.raises(DataError, match="metrics.json is damaged"):
        Predictor.load(tmp_path)
    assert_scores(Predictor.load(tmp_path, activation="sigmoid").predict(clicks()), expected)
