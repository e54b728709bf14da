from itertools import combinations, combinations_with_replacement

import keras
import numpy as np
import pyarrow as pa
import pytest
from keras.ops import convert_to_numpy as as_numpy
from sklearn.metrics import roc_auc_score

import nvtab as nvt
from nvtab.errors import ArgumentError, ColumnError
from nvtab.framework_utils.tensorflow import layers
from nvtab.loader.tensorflow import KerasSequenceLoader
from tests.framework_utils.histories import HISTORY, IDS, LABEL, PAST, encoded
from tests.helpers import FIXTURES
from tests.loader.data import ratings

SCHEMA = nvt.Schema(
    [
        nvt.ColumnSchema("item")._with_ids("int64", 6),
        nvt.ColumnSchema("genres", is_list=True)._with_ids("int64", 5),
        nvt.ColumnSchema("price", "float32", {"continuous"}),
        nvt.ColumnSchema("vector", pa.float32())._with_lengths(2, 2),
        nvt.ColumnSchema("not_loaded", "float64"),
        nvt.ColumnSchema("y", "float32", {"continuous", "target"}),
    ]
)
BATCH = {
    "item": np.array([5, 0, 3]),
    "genres__values": np.array([1, 4, 2]),
    "genres__offsets": np.array([0, 2, 3, 3]),
    "price": np.array([1, 2, 3], "float32"),
    "vector": np.arange(6, dtype="float32").reshape(3, 2),
}


def randomised(layer):
    random = np.random.default_rng(0)
    layer.set_weights([random.normal(size=weight.shape) for weight in layer.get_weights()])
    return layer.get_weights()


def assert_gives(layer, inputs, expected):
    np.testing.assert_allclose(as_numpy(layer(inputs)), expected, rtol=1e-4, atol=1e-5)


def test_dense_features_embeds_pools_and_passes_on():
    layer = layers.DenseFeatures(SCHEMA)
    layer(BATCH)
    genres, items = randomised(layer)
    pooled = [genres[[1, 4]].mean(0), genres[2], np.zeros(16)]
    assert_gives(layer, BATCH, np.c_[pooled, items[[5, 0, 3]], BATCH["price"], BATCH["vector"]])


def test_padded_lists_are_pooled_and_stacked():
    schema = SCHEMA.select_by_name(["item", "genres"])
    layer = layers.DenseFeatures(schema, "stack", embedding_dim=3)
    batch = {"item": np.array([[1], [2]]), "genres": np.array([[1, 2], [3, 3]])}
    layer(batch)
    genres, items = randomised(layer)
    assert_gives(layer, batch, np.stack([genres[batch["genres"]].mean(1), items[[1, 2]]], 1))


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="it needs TensorFlow")
def test_feature_columns_build_the_layer_too():
    from tensorflow import feature_column as fc

    genres = fc.categorical_column_with_identity("genres", 5)
    item = fc.indicator_column(fc.categorical_column_with_identity("item", 6))
    columns = [fc.numeric_column("vector", (2,)), item, fc.embedding_column(genres, 2, "sqrtn")]
    layer = layers.DenseFeatures(columns)
    layer(BATCH)
    (table,) = randomised(layer)
    pooled = [table[[1, 4]].sum(0) / 2**0.5, table[2], np.zeros(2)]
    assert_gives(layer, BATCH, np.c_[pooled, np.eye(6)[[5, 0, 3]], BATCH["vector"]])
    with pytest.raises(ArgumentError, match="a workflow's job"):
        layers.DenseFeatures([fc.bucketized_column(fc.numeric_column("price"), [1])])


def test_what_does_not_suit_is_named():
    with pytest.raises(ColumnError, match="lack 'item'"):
        layers.DenseFeatures(SCHEMA)({name: BATCH[name] for name in BATCH if name != "item"})
    with pytest.raises(ColumnError, match="Stacking needs one width"):
        layers.DenseFeatures(SCHEMA, "stack")(BATCH)
    with pytest.raises(ColumnError, match="'city' is categorical, but has no cardinality"):
        layers.DenseFeatures(nvt.Schema([nvt.ColumnSchema("city", "str", {"categorical"})]))


def test_linear_features_is_a_linear_model_on_one_hot_ids():
    layer = layers.LinearFeatures(SCHEMA)
    layer(BATCH)
    *tables, bias = randomised(layer)
    multi_hot = [[0, 1, 0, 0, 1], [0, 0, 1, 0, 0], [0] * 5]
    design = np.c_[multi_hot, np.eye(6)[[5, 0, 3]], BATCH["price"], BATCH["vector"]]
    assert_gives(layer, BATCH, design @ np.concatenate(tables) + bias)


@pytest.mark.parametrize("with_self", [False, True])
@pytest.mark.parametrize("kind", [None, "field_all", "field_each", "field_interaction"])
def test_dot_products_match_a_loop_over_pairs(kind, with_self):
    x = np.random.default_rng(1).normal(size=(2, 4, 3)).astype("float32")
    layer = layers.DotProductInteraction(kind, with_self)
    layer(x)
    (kernel,) = randomised(layer) or [np.eye(3)]
    pairs = list((combinations_with_replacement if with_self else combinations)(range(4), 2))
    picks = {"field_each": [i for i, _ in pairs], "field_interaction": range(len(pairs))}
    kernels = kernel[list(picks[kind])] if kind in picks else [kernel] * len(pairs)
    expected = [[r[i] @ w @ r[j] for (i, j), w in zip(pairs, kernels, strict=True)] for r in x]
    assert_gives(layer, x, expected)


def test_the_outer_product_matches_a_loop():
    random = np.random.default_rng(2)
    inputs = [random.normal(size=(2, fields, 5)).astype("float32") for fields in (3, 4)]
    layer = layers.XDeepFmOuterProduct(2)
    layer(inputs)
    (kernel,) = randomised(layer)
    expected = [
        [sum(kernel[i, j, k] * a[i] * b[j] for i, j in np.ndindex(3, 4)) for k in range(2)]
        for a, b in zip(*inputs, strict=True)
    ]
    assert_gives(layer, inputs, expected)


def test_a_model_of_every_layer_saves_and_loads(tmp_path):
    inputs = {
        name: keras.Input(x.shape[1:], dtype=str(x.dtype), name=name) for name, x in BATCH.items()
    }
    stacked = layers.DenseFeatures(SCHEMA.select_by_tag("categorical"), "stack")(inputs)
    parts = [
        layers.DenseFeatures(SCHEMA)(inputs),
        layers.LinearFeatures(SCHEMA)(inputs),
        layers.DotProductInteraction("field_each")(stacked),
        keras.layers.Flatten()(layers.XDeepFmOuterProduct(2)([stacked, stacked])),
    ]
    model = keras.Model(inputs, keras.layers.Concatenate()(parts))
    randomised(model)
    model.save(tmp_path / "model.keras")
    assert_gives(keras.saving.load_model(tmp_path / "model.keras"), BATCH, as_numpy(model(BATCH)))


def test_movielens_trains_to_a_good_auc(tmp_path):
    keras.utils.set_random_seed(0)
    workflow, train, valid = ratings()
    features = layers.DenseFeatures(workflow.output_schema, embedding_dim=16)
    model = keras.Sequential([features, keras.layers.Dense(64, "relu"), keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(3e-3), keras.losses.BinaryCrossentropy(from_logits=True))
    held_out = KerasSequenceLoader(valid, 4096)
    model.fit(KerasSequenceLoader(train, 512, shuffle=True), validation_data=held_out, verbose=0)
    model.save(tmp_path / "model.keras")
    scores = keras.saving.load_model(tmp_path / "model.keras").predict(held_out, verbose=0)
    assert roc_auc_score(valid.compute()["liked"], scores) > 0.75


def padded_schema(encode, pad_value=0):
    node = ["items"] >> encode >> nvt.ops.ListSlice(50, pad=True, pad_value=pad_value)
    return nvt.Workflow(node).fit(pa.table({"items": [[7, 8]]})).output_schema


@pytest.mark.parametrize("kind", [layers.DenseFeatures, layers.LinearFeatures])
@pytest.mark.parametrize(
    ("encode", "ids", "padding"),
    [(nvt.ops.Categorify(), [3, 4], 0), (nvt.ops.HashBucket(5), [0, 4], 5)],
)
def test_padding_is_left_out(kind, encode, ids, padding):
    layer = kind(padded_schema(encode, padding))
    padded = np.array([ids + [padding] * 48, [padding] * 50])
    layer({"items": padded})
    table, *bias = randomised(layer)
    pooled = table[ids].sum(0) if bias else table[ids].mean(0)
    expected = np.stack([pooled, 0 * pooled]) + sum(bias)
    assert_gives(layer, {"items": padded}, expected)
    ragged = {"items__values": padded.ravel(), "items__offsets": np.array([0, 50, 100])}
    assert_gives(layer, ragged, expected)


def test_models_keep_the_pooling_that_they_were_saved_with(tmp_path):
    def model():
        inputs = {"items": keras.Input((50,), dtype="int64", name="items")}
        return keras.Model(
            inputs, layers.DenseFeatures(padded_schema(nvt.ops.Categorify()))(inputs)
        )

    batch, folder = {"items": np.array([[3] + [0] * 49])}, FIXTURES / "padded_v1"
    old, rebuilt = keras.saving.load_model(folder / "model.keras"), model()
    rebuilt.load_weights(folder / "model.weights.h5")
    for loaded in (old, rebuilt):
        (table,) = loaded.get_weights()
        assert_gives(loaded, batch, table[batch["items"]].mean(1))
    (new := model()).save(tmp_path / "new.keras")
    assert_gives(keras.saving.load_model(tmp_path / "new.keras"), batch, new.get_weights()[0][[3]])


def test_a_column_and_its_history_share_a_table_before_and_after_saving(tmp_path):
    data = encoded(IDS + PAST + (["shop"] >> nvt.ops.Categorify()) + LABEL)
    model = keras.Sequential([layers.DenseFeatures(data.schema), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(KerasSequenceLoader(data, 30), verbose=0)
    model.save(tmp_path / "model.keras")
    items, shops = model.layers[0].get_weights()
    batch = {"item": np.array([3, 7]), "shop": np.array([3, 4])}
    for layer in (model.layers[0], keras.saving.load_model(tmp_path / "model.keras").layers[0]):
        for ids, pooled in (([3, 4], items[[3, 4]].mean(0)), ([], np.zeros(16))):
            batch[f"{HISTORY}__values"] = np.array(ids, "int64")
            batch[f"{HISTORY}__offsets"] = np.array([0, 0, len(ids)])
            assert_gives(layer, batch, np.c_[items[[3, 7]], [np.zeros(16), pooled], shops[[3, 4]]])
