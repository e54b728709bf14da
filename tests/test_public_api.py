"""The public names, signatures and flags, against their record.

After an addition, `python -m tests.test_public_api` updates the record. It refuses a break.
"""

import argparse
import dataclasses
import dis
import enum
import importlib
import inspect
import json
import re
import runpy
import sys
import types
from pathlib import Path
from unittest import mock

import pytest

from nvtab import cli, legacy
from nvtab.aliases import paths
from nvtab.custom import Op
from nvtab.graph.nodes import Node
from nvtab.io.formats.csv.options import CsvOptions
from nvtab.loader.core import BaseLoader
from nvtab.workflow.state import State

RECORD = Path(__file__).parent / "fixtures/public_api.json"
MODULES = [
    "nvtab",
    "nvtab.custom",
    "nvtab.errors",
    "nvtab.framework_utils.tensorflow.layers",
    "nvtab.framework_utils.torch.layers",
    "nvtab.framework_utils.torch.models",
    "nvtab.framework_utils.torch.utils",
    "nvtab.io",
    "nvtab.loader",
    "nvtab.loader.tensorflow",
    "nvtab.loader.torch",
    "nvtab.ops",
    "nvtab.serving",
    "nvtab.sklearn",
    "nvtab.testing",
    "nvtab.training",
    "nvtab.training.flyte",
]
# Their other members are the engine's, and the manual does not show them.
PARTLY_PUBLIC = {
    "nvtab.ops.DataStats": {"output"},
    "nvtab.custom.Backend": {"floats"},
    "nvtab.custom.Batch": {
        "__getitem__",
        "backend",
        "num_rows",
        "positions",
        "take",
        "with_columns",
    },
}
NOT_CONSTRUCTED = {"nvtab.serving.Predictor"}  # users get one from `load`
PROTOCOLS = re.compile(
    "__(r?add|r?rshift|r?sub|call|contains|getitem|iter|next|len|enter|exit|arrow_c_[a-z]+)__"
)
# Those of what constructors set that the manual shows.
ATTRIBUTES = {
    "cat_names",
    "client",
    "cont_names",
    "embedding_layers",
    "label_names",
    "schema",
    "workflow",
}
# For Keras or the engine to call.
HOOKS = {"load_own_variables", "save_own_variables", "function_op", "upstream"}


def parameters(function):
    """As in a `def`, without annotations."""
    found = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and "*" not in found:
            found.append("*")
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            found.append("*" if each.kind is each.VAR_POSITIONAL else "**")
            found += ["*args"] * (each.kind is each.VAR_POSITIONAL)
        elif each.name != "self" and not each.name.startswith("_"):
            found.append(each.name + ("" if each.default is each.empty else f"={each.default!r}"))
    return found


def is_ours(value):
    return value.__module__.partition(".")[0] == "nvtab"


def set_on_instances(cls):
    init = vars(cls).get("__init__")
    steps = dis.get_instructions(init) if inspect.isfunction(init) else ()
    return ATTRIBUTES & {step.argval for step in steps if step.opname == "STORE_ATTR"}


def of_class(path, cls):
    if issubclass(cls, enum.Enum):
        yield from ((f"{path}.{member.name}={member.value!r}", []) for member in cls)
        return
    if issubclass(cls, Exception):
        yield from ((f"{path} is a {base.__name__}", []) for base in cls.__mro__[1:-2])
        return
    if path.startswith("nvtab.ops.") and issubclass(cls, Op) and path not in PARTLY_PUBLIC:
        return  # the members are those of the contract, recorded under nvtab.custom
    names = {name for base in cls.__mro__ if is_ours(base) for name in vars(base)}
    if dataclasses.is_dataclass(cls):
        names |= {field.name for field in dataclasses.fields(cls)}
    names |= {name for base in cls.__mro__ if is_ours(base) for name in set_on_instances(base)}
    for name in names & PARTLY_PUBLIC.get(path, names):
        if PROTOCOLS.fullmatch(name) or not (name.startswith("_") or name in HOOKS):
            member = getattr(cls, name, None)
            is_method = inspect.isfunction(member) or inspect.ismethod(member)
            yield f"{path}.{name}", parameters(member) if is_method else []


def of_module(module):
    everything = [name for name in vars(module) if not name.startswith("_")]
    for name in getattr(module, "__all__", everything):
        path, value = f"{module.__name__}.{name}", getattr(module, name)
        if inspect.isclass(value):
            is_called = inspect.isfunction(value.__init__) and path not in NOT_CONSTRUCTED
            yield path, parameters(value.__init__) if is_called else []
            yield from of_class(path, value)
        elif hasattr(value, "python_interface"):  # Flyte's tasks and workflows take keywords
            inputs = value.python_interface.inputs_with_defaults.items()
            yield path, ["*", *(n if d is None else f"{n}={d!r}" for n, (_, d) in inputs)]
        else:
            yield path, parameters(value) if inspect.isfunction(value) else []


def of_parser(path, parser):
    positionals = []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield from of_parser(f"{path} {name}", command)
        elif not action.option_strings:
            positionals.append(action.dest + ("" if action.required else f"={action.default!r}"))
        for flag in set(action.option_strings) - {"-h", "--help"}:
            yield f"{path} {flag}", [] if action.nargs == 0 else [f"value={action.default!r}"]
            yield from ((f"{path} {flag} {choice}", []) for choice in action.choices or ())
    yield path, positionals


def torchrec_module():
    """Return `nvtab.loader.torchrec`, as far as its signatures go. TorchRec is not installed."""
    stand_ins = {f"torchrec{path}": mock.MagicMock() for path in ("", ".datasets.utils")}
    name = "nvtab.loader.torchrec"
    with mock.patch.dict(sys.modules, stand_ins):
        return types.SimpleNamespace(**runpy.run_module(name, alter_sys=True))


def keyword_options():
    """Yield what the signatures hide behind `**`."""
    csv = [f"{each.name}={each.default!r}" for each in dataclasses.fields(CsvOptions)]
    yield "** of Dataset, for CSV", ["*", *(each for each in csv if "na_numbers" not in each)]
    loading = parameters(BaseLoader.__init__)
    yield "** of the loaders", loading[loading.index("*") :]
    yield from ((f"** accepted and ignored: {name}", []) for name in legacy._NEEDLESS)


def public_api():
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse:
        cli.main([])
    found = dict(of_parser("$ nvtab", parse.call_args.args[0]))
    for name in MODULES:
        found.update(of_module(importlib.import_module(name)))
    found.update(of_class("nvtab.Workflow.state()", State))  # users never construct one
    found.update(of_class("(columns >> op)", Node))
    found.update(of_module(torchrec_module()))
    found.update(keyword_options())
    for module, members in paths._PATHS.items():
        found.update((f"from {module} import {each.__name__}", []) for each in members)
    return dict(sorted(found.items()))


def accepts_old_calls(old, new):
    def positional(signature):
        return [each for each in [*signature, "*"][: [*signature, "*"].index("*")] if each != "**"]

    def keeps(was, now):
        return now == was or now.startswith(f"{was}=")

    before, after = positional(old), positional(new)
    return (
        len(after) >= len(before)
        and all(map(keeps, before, after))
        and all(any(keeps(was, now) for now in new) for was in old if was != "*")
        and all("=" in now or now.startswith("*") or now in old for now in new)
    )


def breaks(recorded, found):
    return [
        f"{name}: {old} is now {found.get(name, 'gone')}"
        for name, old in recorded.items()
        if name not in found or not accepts_old_calls(old, found[name])
    ]


def test_nothing_public_breaks_and_additions_are_recorded():
    recorded, found = json.loads(RECORD.read_text()), public_api()
    assert breaks(recorded, found) == [], "Programs that work today would break."
    assert found == recorded, "Record the additions: python -m tests.test_public_api"


@pytest.mark.parametrize(
    ("new", "is_break"),
    [
        ("a b=1 d=3 * c=2", False),
        ("a=0 b=1 c=2", False),
        ("a b=1 * d=3 c=2 **", False),
        ("a d=3 b=1 * c=2", True),
        ("a * b=1 c=2", True),
        ("a b=10 * c=2", True),
        ("a b * c=2", True),
        ("a b=1", True),
        ("a b=1 * c=2 d", True),
        ("x b=1 * c=2", True),
    ],
)
def test_a_break_is_told_from_an_addition(new, is_break):
    assert bool(breaks({"f": ["a", "b=1", "*", "c=2"]}, {"f": new.split()})) == is_break


if __name__ == "__main__":
    api = public_api()
    if broken := breaks(json.loads(RECORD.read_text()), api):
        raise SystemExit("\n".join(["These would break programs:", *broken]))
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(each)}" for name, each in api.items())
    RECORD.write_text(f"{{\n{lines}\n}}\n")
