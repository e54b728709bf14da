"""What `nvtab serve` refuses before it needs MLServer. The rest is in tests/integrations."""

import sys

import pytest

from nvtab.cli import main


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["model"], "install nvtab's extra 'serve'"),
        (["my model"], "'my model' cannot be a model's name in a URL. Pass --name"),
        (["model", "--name", "a/b"], "'a/b' cannot be a model's name"),
        (["model", "--host", ""], "--host is empty"),
        (["model", "--grpc-port", "65536"], "--grpc-port is 65,536, but the limit is 65,535"),
        (["model", "--max-rows", "0"], "--max-rows must be a whole number from 1 up"),
        (["model", "--max-request-size", "big"], "--max-request-size must be a size"),
        (["model", "--max-request-size", "2GiB"], "but the limit is 1,073,741,824"),
    ],
)
def test_a_bad_flag_or_a_missing_extra_gets_one_line(arguments, message, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlserver", None)
    assert main(["serve", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
