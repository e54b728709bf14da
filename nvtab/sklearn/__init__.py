"""A workflow as a step of a scikit-learn pipeline. It needs the extra `sklearn`."""

from nvtab.extras import needing

with needing("sklearn", "nvtab.sklearn"):
    from nvtab.sklearn.transformer import WorkflowTransformer

__all__ = ["WorkflowTransformer"]
