"""Fitted ops as small frozen records: their constants, and the arithmetic that uses them.

An op is bound once, by `Op._bind`. Programs run the records. The optimiser, `inverse_transform`
and `coverage` match on their classes, and treat `Opaque` as a call that they cannot look into.
"""

from nvtab.graph.bound.as_of import AsOf
from nvtab.graph.bound.base import Bound, Copy, Elementwise, Opaque, ReadAs
from nvtab.graph.bound.elementwise import (
    Affine,
    Bucket,
    Cast,
    CastAsFitted,
    Clip,
    DatePart,
    Fill,
    IsNull,
    Log1p,
    Midpoint,
)
from nvtab.graph.bound.formula import Calculate, Call, Constant, Name, Term
from nvtab.graph.bound.fused import FUSED_ORDER, Fused
from nvtab.graph.bound.hashes import Cross, Hash
from nvtab.graph.bound.lists import SliceLists, SplitText
from nvtab.graph.bound.lookups import FindRows, GroupValues, Join, Keyed, Lookup
from nvtab.graph.bound.negatives import AddNegatives, DrawItems
from nvtab.graph.bound.one_hot import Indicators, lookup_in
from nvtab.graph.bound.past import Elapsed, LastKnown, LastValues, SessionStart, Window
from nvtab.graph.bound.ranks import Rank
from nvtab.graph.bound.rolling import Aggregates
from nvtab.graph.bound.similarity import RowProduct
from nvtab.graph.bound.target_means import Folds, Target, TargetMeans

__all__ = [
    "FUSED_ORDER",
    "AddNegatives",
    "Affine",
    "Aggregates",
    "AsOf",
    "Bound",
    "Bucket",
    "Calculate",
    "Call",
    "Cast",
    "CastAsFitted",
    "Clip",
    "Constant",
    "Copy",
    "Cross",
    "DatePart",
    "DrawItems",
    "Elapsed",
    "Elementwise",
    "Fill",
    "FindRows",
    "Folds",
    "Fused",
    "GroupValues",
    "Hash",
    "Indicators",
    "IsNull",
    "Join",
    "Keyed",
    "LastKnown",
    "LastValues",
    "Log1p",
    "Lookup",
    "Midpoint",
    "Name",
    "Opaque",
    "Rank",
    "ReadAs",
    "RowProduct",
    "SessionStart",
    "SliceLists",
    "SplitText",
    "Target",
    "TargetMeans",
    "Term",
    "Window",
    "lookup_in",
]
