"""Ratings and genres to batches for a model, as a script for NVTabular would do it."""

import os

import pandas as pd
import torch

import nvtab as nvt
from nvtab import Tags
from nvtab.framework_utils.torch.models import Model
from nvtab.framework_utils.torch.utils import process_epoch
from nvtab.loader.torch import DLDataLoader, TorchAsyncItr
from nvtab.ops.categorify import get_embedding_sizes


def is_liked(col):
    return col > 3


movies = pd.read_parquet("movies.parquet")
joined = ["userId", "movieId"] >> nvt.ops.JoinExternal(movies, on=["movieId"], kind_ext="pandas")
drawing = joined.graph

encoded = joined >> nvt.ops.Categorify(freq_threshold=None, out_path="stats")
user = encoded["userId"] >> nvt.ops.AddTags([Tags.USER_ID])
item = encoded["movieId"] >> nvt.ops.AddTags([Tags.ITEM_ID])
label = nvt.ColumnGroup(["rating"]) >> nvt.ops.LambdaOp(
    is_liked, dtype="int8", tags=[Tags.TARGET, Tags.BINARY_CLASSIFICATION]
)
# The join gives the raw keys too, and the encoded ones on the left take their place.
workflow = nvt.Workflow(user + item + encoded["genres"] + joined + label)

train = nvt.io.Dataset([os.path.join("raw", "train.parquet")], row_groups_per_part=2)
valid = nvt.io.Dataset([os.path.join("raw", "valid.parquet")], part_size="100MB")
workflow.fit(train)
dtypes = {name: workflow.output_dtypes[name] for name in ["userId", "movieId", "rating"]}
workflow.transform(train).to_parquet("train", nvt.io.Shuffle.PER_PARTITION, dtypes=dtypes)
workflow.transform(valid).to_parquet("valid", preserve_files=True)
workflow.save("workflow")

workflow = nvt.Workflow.load("workflow", functions={"is_liked": is_liked})
single_hot, multi_hot = get_embedding_sizes(workflow.output_node)
item_column = workflow.output_schema.select_by_tag(Tags.ITEM_ID).first
features = workflow.output_schema.remove_by_tag(Tags.TARGET).column_names

batches = TorchAsyncItr(nvt.Dataset("train"), batch_size=512, cats=features, labels=["rating"])
loader = DLDataLoader(batches, collate_fn=lambda each: each[0], pin_memory=False, num_workers=0)
torch.manual_seed(0)
model = Model((single_hot, multi_hot), 0, 0.0, [32], [0.0])
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
losses = [
    process_epoch(loader, model, True, optimizer, torch.nn.BCEWithLogitsLoss())[0] for _ in range(3)
]
