"""The `nvtab` command."""

import argparse
import sys
import warnings
from collections.abc import Sequence

from nvtab import __version__
from nvtab.cli import datasets, demo, doctor, scoring, serve, train, workflows
from nvtab.cli.wording import with_flags
from nvtab.errors import NvtabError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("nvtab", description="Feature engineering for large tables.")
    parser.add_argument("--version", action="version", version=f"nvtab {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    demo.register(commands)
    datasets.register(commands)
    workflows.register(commands)
    doctor.register(commands)
    train.register(commands)
    scoring.register(commands)
    serve.register(commands)
    arguments = sys.argv[1:] if arguments is None else arguments
    options = parser.parse_args(train.without_sagemakers_argument(arguments))

    def say(message: object) -> None:
        print(f"nvtab: {with_flags(str(message), vars(options))}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *where, **more: say(f"warning: {message}")
            return options.run(options) or 0
    except KeyboardInterrupt:
        return 130
    except (NvtabError, OSError) as error:
        say(error)
        return 1
