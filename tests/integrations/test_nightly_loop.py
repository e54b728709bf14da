"""Two nights of the commands in docs/updating.md, the second on two ranks."""

import shutil

import torch

import nvtab as nvt
from nvtab.cli import main
from tests.training.test_init_from import FEATURES, MONDAY, TUESDAY, assert_starts_from


def test_two_ranks_go_on_in_place_from_the_night_before(tmp_path, monkeypatch):
    def nvtab(line):
        assert main(line.split()) == 0

    monkeypatch.chdir(tmp_path)
    MONDAY.to_parquet("monday.parquet")
    TUESDAY.to_parquet("tuesday.parquet")
    nvt.Workflow(FEATURES).save("plan")
    nvtab("fit plan monday.parquet fitted")
    nvtab("transform fitted monday.parquet monday")
    nvtab("train --train monday --workflow fitted --model-dir model")
    before = shutil.copytree(tmp_path / "model", tmp_path / "before")

    nvtab("fit fitted tuesday.parquet fitted --partial --freeze Normalize")
    nvtab("transform fitted tuesday.parquet tuesday")
    still = "--epochs 1 --optimizer sgd --learning-rate 1e-30 --nproc 2"
    nvtab(f"train --train tuesday --workflow fitted --model-dir model --init-from model {still}")
    assert assert_starts_from(before, tmp_path / "model") == {
        "single_hot.embedding_layers.0.weight"
    }
    assert torch.load("model/model.pth")["continuous.num_batches_tracked"] == 2 + 1
    nvtab("predict model tuesday.parquet scores")
    assert nvt.Dataset("scores").num_rows == len(TUESDAY)
