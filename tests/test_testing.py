"""`check_op` names the check that fails. The checks themselves are in ops/test_contract.py."""

from dataclasses import dataclass, field

import pandas as pd
import pytest

from nvtab.custom import ArrayColumn, ColumnOp
from nvtab.testing import check_op


@dataclass(frozen=True)
class WearsOut(ColumnOp):
    """It fails once it has been called so many times."""

    most: int = 0
    calls: list = field(default_factory=list)

    def output_column(self, step):
        return step.column.with_values("float64")

    def transform(self, step, values, backend):
        self.calls.append(None)
        if len(self.calls) > self.most:
            raise RuntimeError("worn out")
        return ArrayColumn(backend.floats(values))


@pytest.mark.parametrize("most", range(6))
def test_whichever_call_fails_a_check_is_named(most):
    with pytest.raises(AssertionError, match="fails the check that .*worn out"):
        check_op(WearsOut(most), pd.DataFrame({"x": [1.0, 2.0]}))
