"""What nvtab raises and warns of. Each error is also the built-in one a caller would expect."""


class NvtabError(Exception):
    """The base of every error that nvtab raises on purpose."""


class ArgumentError(NvtabError, ValueError, TypeError):
    """An argument has the wrong type or an impossible value."""


class ColumnError(NvtabError, ValueError):
    """A column is missing, or its type or values do not suit what is asked of it."""


class GraphError(NvtabError, ValueError):
    """The ops cannot be combined in this way."""


class NotFittedError(NvtabError, RuntimeError):
    """The workflow needs a fit first."""


class DataError(NvtabError, ValueError):
    """A file is damaged, ambiguous or at odds with the other files."""


class PathNotFoundError(NvtabError, FileNotFoundError):
    """A path names no data."""


class OutputExistsError(NvtabError, FileExistsError):
    """Writing there would destroy data or mix it with other data."""


class SavedWorkflowError(NvtabError, ValueError):
    """A workflow cannot be saved, or what was saved cannot be loaded."""


class ClusterError(NvtabError, RuntimeError):
    """The cluster is lost, or its workers cannot reach what they need."""


class TrainingError(NvtabError, RuntimeError):
    """A rank failed or died, or the loss is no longer a number."""


class MissingExtraError(NvtabError, ImportError):
    """An optional dependency is not installed."""


class NvtabWarning(UserWarning):
    """The result is well defined, but probably not what was meant."""
