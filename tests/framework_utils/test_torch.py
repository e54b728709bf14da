import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss, roc_auc_score

import nvtab as nvt
from nvtab.errors import ColumnError
from nvtab.framework_utils.torch.layers import ConcatenatedEmbeddings, MultiHotEmbeddings
from nvtab.framework_utils.torch.models import Model
from nvtab.framework_utils.torch.utils import process_epoch
from nvtab.loader.torch import DLDataLoader, TorchAsyncItr
from tests.loader.data import numbered, ratings


def test_tables_meet_the_columns_in_order_of_name():
    layer = ConcatenatedEmbeddings({"b": (9, 1), "a.x": (3, 2)})
    first, second = (table.weight for table in layer.embedding_layers)
    assert torch.equal(layer(torch.tensor([[2, 8]]))[0], torch.cat([first[2], second[8]]))
    with pytest.raises(ColumnError, match="but 3 columns of ids"):
        layer(torch.zeros(1, 3, dtype=torch.int64))


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_lists_are_pooled_and_an_empty_one_gives_zeros(mode):
    layer = MultiHotEmbeddings({"tags": (5, 3)}, mode=mode)
    weight = layer.embedding_layers[0].weight.detach().numpy()
    pooled = layer({"tags": (torch.tensor([1, 4, 2]), torch.tensor([0, 2, 2, 3, 3]))})
    expected = [getattr(np, mode)(weight[[1, 4]], axis=0), np.zeros(3), weight[2], np.zeros(3)]
    np.testing.assert_allclose(pooled.detach(), expected, atol=1e-7)


@pytest.mark.parametrize("amp", [False, True])
def test_a_model_takes_vectors_a_last_batch_of_one_row_and_a_bound(amp):
    loader = TorchAsyncItr(numbered(0, 9), [], ["pair", "row"], ["half"], 4)
    model = Model({}, 3, 0.0, [4], [0.1], max_output=5)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    loss, predicted, labels = process_epoch(loader, model, True, optimizer, amp=amp)
    assert labels.tolist() == [row / 2 for row in range(9)]
    assert loss == pytest.approx(float(((predicted - labels) ** 2).mean()))
    assert predicted.min() > 0 and predicted.max() < 5


def test_movielens_trains_to_a_good_auc():
    torch.manual_seed(0)
    workflow, train, valid = ratings()
    model = Model(nvt.get_embedding_sizes(workflow, max_size=16), 0, 0.1, [64], [0.1])
    optimizer, bce = torch.optim.Adam(model.parameters(), 2e-3), torch.nn.BCEWithLogitsLoss()
    loader = DLDataLoader(TorchAsyncItr(train, batch_size=512, shuffle=True))
    process_epoch(loader, model, True, optimizer, bce)
    loss, scores, labels = process_epoch(
        TorchAsyncItr(valid, batch_size=3000), model, loss_func=bce
    )
    assert len(labels) == 20_004
    assert loss == pytest.approx(log_loss(labels, scores.double().sigmoid()), rel=1e-4)
    assert roc_auc_score(labels, scores) > 0.75


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_padding_is_left_out_but_a_bucket_0_is_not(mode):
    def pooled(layer, *ids):
        return layer({"items": (torch.tensor(ids), torch.tensor([0, len(ids)]))})

    def sized(node):
        fitted = nvt.Workflow(node).fit(pd.DataFrame({"items": [[7, 8]]}))
        return MultiHotEmbeddings(nvt.get_embedding_sizes(fitted)[1], mode=mode)

    for layer in (
        MultiHotEmbeddings({"items": (5, 4)}, mode=mode),
        sized(["items"] >> nvt.ops.Categorify()),
    ):
        torch.testing.assert_close(
            pooled(layer, 3, *[0] * 49)[0], layer.embedding_layers[0].weight[3]
        )
        assert not pooled(layer, 0, 0).any()
    hashed = ["items"] >> nvt.ops.HashBucket(5)
    assert pooled(sized(hashed), 0).all()
    layer = sized(hashed >> nvt.ops.ListSlice(3, pad=True, pad_value=5))
    torch.testing.assert_close(pooled(layer, 0, 5, 5)[0], layer.embedding_layers[0].weight[0])
    restored = MultiHotEmbeddings({"items": (6, 16)}, mode=mode)
    restored.load_state_dict(layer.state_dict())
    torch.testing.assert_close(pooled(restored, 0, 5, 5), pooled(layer, 0, 5, 5))
