"""Batches for training. `nvtab.loader.torch` and `nvtab.loader.tensorflow` hold the adapters."""

from nvtab.loader.embeddings import PretrainedEmbeddings
from nvtab.loader.loader import Loader

__all__ = ["Loader", "PretrainedEmbeddings"]
