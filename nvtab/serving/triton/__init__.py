"""A model repository for the Triton Inference Server."""

from nvtab.serving.triton.repository import write_repository

__all__ = ["write_repository"]
