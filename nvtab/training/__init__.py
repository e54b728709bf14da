"""Training with PyTorch: one piece of code for one process, several, or several hosts."""

from nvtab.extras import needing
from nvtab.training.hyperparameters import Hyperparameters
from nvtab.training.placement import Placement
from nvtab.training.ranking import ranking_metrics

with needing("train", "nvtab.training"):
    from nvtab.training.artifacts import model_fn
    from nvtab.training.job import train

__all__ = ["Hyperparameters", "Placement", "model_fn", "ranking_metrics", "train"]
