"""The serving state: each key's recent events, for the ops that look into its past."""

from nvtab.workflow.state.state import State

__all__ = ["State"]
