"""A program that overwrites copies of a folder, each in a process killed one step later.

    python dying_write.py OLD COPIES [PARTITION_ON]

A step is any call that creates, renames or removes a file or folder. The last write is not killed.
"""

import itertools
import os
import shutil
import signal
import sys

import dask
import pyarrow as pa

import nvtab as nvt

CHANGES = {"os.mkdir", "os.rename", "os.remove", "os.rmdir"}


def write(target):
    new = pa.table({"id": [100, 101, 102, 103], "key": [1, 1, 2, 2]})
    with dask.config.set(num_workers=1):
        nvt.Dataset(new, npartitions=2).to_parquet(
            target, overwrite=True, partition_on=sys.argv[3:]
        )


def die_at(step):
    steps = itertools.count()

    def hook(event, arguments):
        is_step = event in CHANGES or (event == "open" and "w" in str(arguments[1]))
        if is_step and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


def main(old, copies):
    write(f"{copies}-warm")  # so that no child has to import or compile
    for step in itertools.count():
        target = shutil.copytree(old, f"{copies}/{step}")
        if not (child := os.fork()):
            die_at(step)
            write(target)
            os._exit(0)
        if (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            return code
    return None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:3]))
