"""The operators. Each works in the graph API and in the list API."""

from nvtab.graph import ColumnSelector
from nvtab.ops.bucketize import Bucketize
from nvtab.ops.casts import Cast, ReduceDtypeSize
from nvtab.ops.categorify import Categorify
from nvtab.ops.data_stats import DataStats
from nvtab.ops.dates import DateParts
from nvtab.ops.embedding_sizes import get_embedding_sizes
from nvtab.ops.explode import Explode
from nvtab.ops.fill import FillMedian, FillMissing
from nvtab.ops.formula import Formula
from nvtab.ops.frame_ops import Operator, StatOperator
from nvtab.ops.functions import LambdaOp
from nvtab.ops.groupby import Groupby
from nvtab.ops.hashing import HashBucket, HashedCross
from nvtab.ops.join_as_of import JoinAsOf
from nvtab.ops.join_external import JoinExternal
from nvtab.ops.join_groupby import JoinGroupby
from nvtab.ops.lag import DifferenceLag
from nvtab.ops.lists import ListSlice, Split, ValueCount
from nvtab.ops.metadata import (
    AddMetadata,
    AddProperties,
    AddTags,
    DropLowCardinality,
    Rename,
    TagAsItemFeatures,
    TagAsItemID,
    TagAsUserFeatures,
    TagAsUserID,
)
from nvtab.ops.negatives import NegativeSample
from nvtab.ops.normalize import Normalize, NormalizeMinMax
from nvtab.ops.numeric import Clip, LogOp
from nvtab.ops.one_hot import OneHot
from nvtab.ops.past import History, Rolling, Sessionize, TimeSince
from nvtab.ops.quantile_scaling import QuantileTransform, RobustScale
from nvtab.ops.rows import Dropna, Filter
from nvtab.ops.similarity import ColumnSimilarity
from nvtab.ops.subgraph import Subgraph
from nvtab.ops.target_encoding import TargetEncoding

__all__ = [
    "AddMetadata",
    "AddProperties",
    "AddTags",
    "Bucketize",
    "Cast",
    "Categorify",
    "Clip",
    "ColumnSelector",
    "ColumnSimilarity",
    "DataStats",
    "DateParts",
    "DifferenceLag",
    "DropLowCardinality",
    "Dropna",
    "Explode",
    "FillMedian",
    "FillMissing",
    "Filter",
    "Formula",
    "Groupby",
    "HashBucket",
    "HashedCross",
    "History",
    "JoinAsOf",
    "JoinExternal",
    "JoinGroupby",
    "LambdaOp",
    "ListSlice",
    "LogOp",
    "NegativeSample",
    "Normalize",
    "NormalizeMinMax",
    "OneHot",
    "Operator",
    "QuantileTransform",
    "ReduceDtypeSize",
    "Rename",
    "RobustScale",
    "Rolling",
    "Sessionize",
    "Split",
    "StatOperator",
    "Subgraph",
    "TagAsItemFeatures",
    "TagAsItemID",
    "TagAsUserFeatures",
    "TagAsUserID",
    "TargetEncoding",
    "TimeSince",
    "ValueCount",
    "get_embedding_sizes",
]
