"""The `nvtab` command."""

import argparse
import sys
import warnings
from collections.abc import Sequence

from nvtab import __version__
from nvtab.cli import datasets, demo, doctor, train, workflows
from nvtab.errors import NvtabError


def _show_warning(message: object, *where: object, **more: object) -> None:
    print(f"nvtab: warning: {message}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("nvtab", description="Feature engineering for large tables.")
    parser.add_argument("--version", action="version", version=f"nvtab {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    demo.register(commands)
    datasets.register(commands)
    workflows.register(commands)
    doctor.register(commands)
    train.register(commands)
    options = parser.parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return options.run(options) or 0
    except KeyboardInterrupt:
        return 130
    except (NvtabError, OSError) as error:
        flag = "--overwrite" if "overwrite" in options else "overwrite=True"
        print(f"nvtab: {str(error).replace('overwrite=True', flag)}", file=sys.stderr)
        return 1
