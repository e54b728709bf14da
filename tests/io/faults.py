"""Storage of three kinds whose n-th call fails."""

import contextlib
import errno
import io
import itertools
import os
import shutil
import uuid

import fsspec
from fsspec.implementations.local import LocalFileSystem

CAUSE = "the storage hiccuped"
_OS_CALLS = ("stat", "scandir", "mkdir", "open", "replace", "remove", "unlink", "rmdir")


class Fuse:
    """It counts calls while it is armed, and blows at one of them, or from that one on."""

    calls, at, lasts, has_blown = None, 0, False, False

    @classmethod
    def call(cls, *error_number):
        number = -1 if cls.calls is None else next(cls.calls)
        if number == cls.at or (cls.lasts and number > cls.at):
            cls.has_blown = True
            raise OSError(*error_number, CAUSE)

    @classmethod
    @contextlib.contextmanager
    def armed(cls, at, lasts=False):
        cls.calls, cls.at, cls.lasts, cls.has_blown = itertools.count(), at, lasts, False
        try:
            yield
        finally:
            cls.calls = None


class Plain(fsspec.AbstractFileSystem):
    """`plain://` is the local disk made remote, with fsspec's own `find`, `glob` and `exists`."""

    protocol, root_marker = "plain", "/"
    disk = LocalFileSystem()

    def _pass_on(name):
        def call(self, path, *arguments, **options):
            Fuse.call()
            return getattr(self.disk, name)(self._strip_protocol(path), *arguments, **options)

        return call

    ls, info, makedirs, cp_file, rm_file, rm = map(
        _pass_on, ["ls", "info", "makedirs", "cp_file", "rm_file", "rm"]
    )

    def _open(self, path, mode="rb", **options):
        Fuse.call()
        return _PlainFile(path, mode)


class _PlainFile(io.FileIO):
    size = property(lambda self: os.path.getsize(self.name))

    def read(self, size=-1):
        Fuse.call()
        return super().read(size)

    def write(self, data):
        Fuse.call()
        return super().write(data)


fsspec.register_implementation("plain", Plain, clobber=True)


def faulty_folder(kind, request):
    """Return the URL of a new folder in which calls go through the fuse."""
    monkeypatch, disk = map(request.getfixturevalue, ["monkeypatch", "tmp_path"])
    if kind == "s3":
        import s3fs

        request.getfixturevalue("s3")
        real = s3fs.S3FileSystem._call_s3

        async def call(*arguments, **options):
            Fuse.call(errno.EBUSY)  # what s3fs makes of SlowDown
            return await real(*arguments, **options)

        monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", call)
        return f"s3://data/{uuid.uuid4().hex}"
    if kind == "plain":
        return f"plain://{disk}/folder"

    def through_fuse(real):
        def call(path, *arguments, **options):
            if real.__name__ == "fsync" or str(path).startswith(str(disk)):
                Fuse.call(errno.EIO)
            return real(path, *arguments, **options)

        return call

    for name in (*_OS_CALLS, "fsync"):
        monkeypatch.setattr(os, name, through_fuse(getattr(os, name)))
    return f"{disk}/folder"


def contents(url):
    """Return the bytes of every file below a folder, by its path there."""
    fs, folder = fsspec.url_to_fs(url)
    fs.invalidate_cache()
    return {path[len(folder) + 1 :]: fs.cat_file(path) for path in fs.find(folder)}


def restore(url, files):
    """Make a folder hold just these files."""
    fs, folder = fsspec.url_to_fs(url)
    if not url.startswith("s3:"):
        shutil.rmtree(folder, ignore_errors=True)  # with any empty folders
    elif (found := contents(url)) == files:
        return
    elif found:
        fs.rm(folder, recursive=True)
    for name, data in sorted(files.items(), key=lambda item: item[0].startswith("_")):
        fs.makedirs(f"{folder}/{name}".rpartition("/")[0], exist_ok=True)
        fs.pipe_file(f"{folder}/{name}", data)


def failing_at_each_call(action, lasts=False):
    """Run an action once for each of its calls. Yield what it gave, or storage's own error."""
    for at in itertools.count():
        with Fuse.armed(at, lasts):
            try:
                outcome = action()
            except OSError as error:
                # os.makedirs hides a failed stat behind the error of its mkdir.
                assert CAUSE in str(error) or type(error) is FileExistsError
                outcome = error
        if not Fuse.has_blown:
            assert at > 2
            return
        yield outcome
