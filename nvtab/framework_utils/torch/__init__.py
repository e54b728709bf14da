"""Layers, a model and a training loop for the batches of `TorchAsyncItr`."""

from nvtab.extras import needing

with needing("torch", "nvtab.framework_utils.torch"):
    from nvtab.framework_utils.torch import layers, models, utils

__all__ = ["layers", "models", "utils"]
