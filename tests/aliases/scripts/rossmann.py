"""Daily sales of stores to a Keras regression, as a script for NVTabular would do it."""

import keras

import nvtab as nvt
from nvtab import ColumnSchema, Schema, Tags, ops
from nvtab.framework_utils.tensorflow.layers import DenseFeatures
from nvtab.loader.tensorflow import KerasSequenceLoader, KerasSequenceValidater

CATEGORICAL = ["Store", "DayOfWeek", "StateHoliday"]
CONTINUOUS = ["CompetitionDistance", "Promo"]

schema = Schema([ColumnSchema(name, [Tags.CATEGORICAL]) for name in CATEGORICAL])
schema += Schema([ColumnSchema(name, [Tags.CONTINUOUS]) for name in CONTINUOUS] + ["Sales"])
train = nvt.Dataset("train.csv", schema=schema, cpu=True)
valid = nvt.Dataset("valid.csv")
valid.schema = schema

summary = ops.DataStats()
cats = nvt.ColumnSelector(tags=[Tags.CATEGORICAL]) >> ops.FillMissing() >> ops.Categorify()
conts = nvt.WorkflowNode(nvt.ColumnSelector(CONTINUOUS)) >> summary
conts = conts >> ops.FillMissing() >> ops.Normalize()
label = ["Sales"] >> ops.LogOp() >> ops.AddMetadata([Tags.TARGET, Tags.REGRESSION])
workflow = nvt.Workflow(cats + conts + label).fit_schema(train.schema)
planned = workflow.output_node.output_columns.names

with nvt.Serial():
    workflow.fit_transform(train).to_parquet("train", shuffle=nvt.io.Shuffle.PER_WORKER)
    workflow.transform(valid).to_parquet("valid")

sizes = ops.get_embedding_sizes(cats)
columns = {"cat_names": CATEGORICAL, "cont_names": CONTINUOUS, "label_names": ["Sales"]}
batches = KerasSequenceLoader("train", batch_size=64, engine="parquet", shuffle=True, **columns)
held_out = KerasSequenceLoader("valid", batch_size=64, engine="parquet", **columns)

keras.utils.set_random_seed(0)
model = keras.Sequential([DenseFeatures(workflow.output_schema), keras.layers.Dense(1)])
model.compile(keras.optimizers.Adam(0.05), "mse")
history = model.fit(batches, epochs=3, callbacks=[KerasSequenceValidater(held_out)], verbose=0)
batches.stop()
