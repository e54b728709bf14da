"""Fitting, transforming, saving and the list API."""

from nvtab.workflow.state import State
from nvtab.workflow.workflow import Workflow

__all__ = ["State", "Workflow"]
