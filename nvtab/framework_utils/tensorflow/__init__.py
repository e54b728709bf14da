"""Layers for Keras 3, on any of its backends."""

from nvtab.extras import needing

with needing("tensorflow", "nvtab.framework_utils.tensorflow"):
    from nvtab.framework_utils.tensorflow import layers

__all__ = ["layers"]
