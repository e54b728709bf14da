"""A real JAX model, trained from the NumPy loader."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ColumnError
from nvtab.loader import Loader
from tests.helpers import table
from tests.training.models import raw_clicks


def test_a_model_learns_from_ids_and_numbers():
    workflow = nvt.Workflow(cat_names=["item"], cont_names=["price"], label_name=["clicked"])
    workflow.add_cat_preprocess(ops.Categorify())
    data = workflow.fit_transform(nvt.Dataset(raw_clicks(4096, 0)))
    rows, _ = nvt.get_embedding_sizes(workflow)["item"]

    def loss_of(weights, features, y):
        logits = weights["item"][features["item"]] + weights["price"] * features["price"]
        return jnp.mean(jax.nn.softplus(logits) - y * logits)

    @jax.jit
    def step(weights, batch):
        loss, slopes = jax.value_and_grad(loss_of)(weights, *batch)
        return jax.tree.map(lambda weight, slope: weight - 2 * slope, weights, slopes), loss

    weights, losses = {"item": jnp.zeros(rows), "price": jnp.zeros(())}, []
    for batch in Loader(data, 64, shuffle=True, drop_last=True):
        weights, loss = step(weights, batch)
        losses.append(float(loss))
    assert losses[0] == pytest.approx(np.log(2)) and np.mean(losses[-10:]) < 0.45


def test_large_integers_are_cut_unless_jax_has_64_bits_or_a_cast_refuses_them():
    data, through_jax = table(id=[2**32 + 5]), jax.jit(lambda features: features["id"])
    ((features, _),) = Loader(data, 1)
    assert through_jax(features).tolist() == [5]
    with jax.enable_x64(True):
        assert through_jax(features).tolist() == [2**32 + 5]
    with pytest.raises(ColumnError, match="4294967301"):
        list(Loader(data, 1, workflow=nvt.Workflow(["id"] >> ops.Cast("int32"))))
