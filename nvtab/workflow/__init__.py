"""Fitting, transforming, saving and the list API."""

from nvtab.workflow.workflow import Workflow

__all__ = ["Workflow"]
