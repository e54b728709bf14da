"""Models from a factory, through torch's exporter and in a new process, each of which is slow."""

import subprocess
import sys

import pytest
import torch

from nvtab.cli import main
from tests.helpers import ROOT
from tests.serving.conftest import baskets  # noqa: F401 (a fixture)
from tests.serving.scoring import (
    Linear,
    assert_any_rows_get_their_scores,
    click_graph,
    clicks,
    exported,
    trained,
)


def test_every_form_of_column_and_of_pooling_is_exported(baskets, tmp_path):  # noqa: F811
    flags = ["--factory", "tests.serving.scoring:Baskets"]
    session = exported(baskets.folder, tmp_path / "model.onnx", *flags)
    assert_any_rows_get_their_scores(session, baskets.rows, baskets.scores)


class OtherWhenExported(Linear):
    def forward(self, cats, conts):
        return super().forward(cats, conts).reshape(-1) + torch.onnx.is_in_onnx_export()


class Branching(Linear):
    def forward(self, cats, conts):
        return super().forward(cats, conts if conts.sum() > 0 else -conts)


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        ("Branching", "torch cannot export the model"),
        ("OtherWhenExported", "does not give what the model gives"),
    ],
)
def test_what_would_not_give_the_same_scores_is_refused(factory, message, tmp_path, capsys):
    trained(tmp_path / "model", click_graph(), clicks(), factory=Linear)
    flags = [
        "--factory",
        f"tests.integrations.test_own_models:{factory}",
        "--activation",
        "sigmoid",
    ]
    assert main(["export", str(tmp_path / "model"), str(tmp_path / "out.onnx"), *flags]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out.onnx").exists()


def test_only_a_model_needs_torch_and_none_needs_matplotlib(tmp_path):
    script = """
import sys
sys.modules["matplotlib"] = None
import nvtab.serving
print(sorted({"torch", "onnx", "pandas"} & sys.modules.keys()))
print(nvtab.serving.Predictor.load(sys.argv[1]).predict([{"item": 7, "price": 1}]).shape)
"""
    trained(tmp_path, click_graph(), clicks())
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True, cwd=ROOT)
    assert printed == "[]\n(1,)\n"
