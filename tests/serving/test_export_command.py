import re

import onnx
import pyarrow as pa
import pytest
import torch

from nvtab import ops
from nvtab.cli import main
from nvtab.export import runtime
from nvtab.framework_utils.torch.models import Model
from nvtab.ops.embedding_sizes import TableShape
from tests.serving.scoring import (
    TARGET,
    assert_any_rows_get_their_scores,
    click_graph,
    clicks,
    exported,
    offline,
    trained,
)


def test_the_file_takes_raw_ratings_to_the_offline_scores(ratings, tmp_path):
    session = exported(ratings.folder, tmp_path / "model.onnx")
    names = {each.name for each in session.get_inputs()}
    assert names == {"userId", "movieId", "genres__values", "genres__offsets", "year", "timestamp"}
    assert_any_rows_get_their_scores(session, pa.Table.from_pandas(ratings.rows), ratings.scores)
    model = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert "Loop" not in {node.op_type for node in model.graph.node}


def test_the_default_model_of_several_labels_is_exported(tmp_path):
    rows = clicks().assign(bought=lambda rows: rows["t"] % 2)
    workflow = trained(tmp_path / "model", click_graph() + (["bought"] >> TARGET), rows)
    scores = offline(tmp_path / "model", workflow, rows).sigmoid().numpy()
    session = exported(tmp_path / "model", tmp_path / "model.onnx")
    assert scores.shape == (len(rows), 2)
    assert_any_rows_get_their_scores(session, pa.Table.from_pandas(rows), scores)


def test_data_that_is_named_by_mistake_is_not_replaced(ratings, tmp_path, capsys):
    (raw := tmp_path / "raw.csv").write_text("a\n1\n")
    assert main(["export", str(ratings.folder / "workflow"), str(raw)]) == 1
    assert "ends in .onnx" in capsys.readouterr().err and raw.read_text() == "a\n1\n"


def test_a_saved_workflow_is_exported_alone(ratings, tmp_path):
    session = exported(ratings.folder / "workflow", tmp_path / "workflow.onnx")
    rows = pa.Table.from_pandas(ratings.rows.drop(columns="rating"))
    found = runtime.run(session, rows, ratings.workflow.output_schema)
    assert found["genres"].to_pylist() == ratings.workflow.transform(rows)["genres"].to_pylist()


def test_a_workflow_that_drops_rows_is_refused_by_name(tmp_path, capsys):
    trained(tmp_path / "model", click_graph() >> ops.Filter("price > 0"), clicks())
    assert main(["export", str(tmp_path / "model"), str(tmp_path / "out.onnx")]) == 1
    assert re.search(r"Filter on .* cannot be exported", capsys.readouterr().err)
    assert main(["export", str(tmp_path / "model")]) == 1
    assert "Name the .onnx file" in capsys.readouterr().err
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize("only_lists", [False, True])
def test_the_bundled_model_goes_through_torch_export_for_any_batch_size(only_lists):
    shared, free = TableShape.of((9, 3), "item"), {0: torch.export.Dim.DYNAMIC}
    shapes = ({} if only_lists else {"item": shared}, {"seen": shared})
    model = Model(shapes, 0 if only_lists else 2, 0.1, [4], [0.1], bag_mode="mean").eval()

    def arguments(ids, values, offsets, conts):
        lists = {"seen": (values, offsets)}
        return ((None, lists), None) if only_lists else ((ids, lists), conts)

    def batch(*lengths):
        values, offsets = torch.arange(sum(lengths)) % 4, torch.tensor([0, *lengths]).cumsum(0)
        rows = len(lengths)
        return arguments(torch.arange(rows).unsqueeze(1), values, offsets, torch.rand(rows, 2))

    exported = torch.export.export(model, batch(2, 1, 3), dynamic_shapes=arguments(*[free] * 4))
    program = exported.module()
    for rows in (batch(3), batch(0), batch(1), batch(1, 0, 5, 2, 0)):
        torch.testing.assert_close(program(*rows), model(*rows))
