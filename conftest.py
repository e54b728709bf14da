"""The imports that the examples in docstrings take for granted."""

import os

import numpy as np
import pandas as pd
import pytest

import nvtab as nvt

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(autouse=True)
def _docstring_names(doctest_namespace: dict[str, object]) -> None:
    doctest_namespace.update(np=np, pd=pd, nvt=nvt, ops=nvt.ops)
