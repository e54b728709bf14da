"""The `nvtab` command."""

import argparse
import sys
from collections.abc import Sequence

from nvtab import __version__
from nvtab.cli import datasets, demo
from nvtab.errors import NvtabError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("nvtab", description="Feature engineering for large tables.")
    parser.add_argument("--version", action="version", version=f"nvtab {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    demo.register(commands)
    datasets.register(commands)
    options = parser.parse_args(arguments)
    try:
        return options.run(options) or 0
    except (NvtabError, OSError) as error:
        print(f"nvtab: {error}", file=sys.stderr)
        return 1
