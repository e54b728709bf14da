"""Import this module before loading a `.keras` file that uses these layers."""

from nvtab.framework_utils.tensorflow.layers.features import DenseFeatures, LinearFeatures
from nvtab.framework_utils.tensorflow.layers.interactions import (
    DotProductInteraction,
    XDeepFmOuterProduct,
)

__all__ = ["DenseFeatures", "DotProductInteraction", "LinearFeatures", "XDeepFmOuterProduct"]
