"""Messages in a command's terms: where they name a Python argument, they name its flag."""

import re
import shlex
from collections.abc import Collection

_QUOTED = r"""(?<!\w)(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
_VALUE = rf"{_QUOTED}|\[[^\]]*\]|\{{[^}}]*\}}|\w+"
# Quoted text comes first, so that a cell or a name that looks like an argument stays as it is.
_PIECES = re.compile(
    rf"{_QUOTED}|(?<![^\s(])(?P<name>[a-z_]+)(?P<given>=(?P<value>{_VALUE})?)?(?![\w/])"
)


def with_flags(message: str, options: Collection[str]) -> str:
    def replaced(found: re.Match[str]) -> str:
        name, value = found["name"], found["value"]
        if name not in options or not (found["given"] or "_" in name):
            return found[0]
        flag = f"--{name.replace('_', '-')}"
        return flag if value in (None, "True") else f"{flag} {_as_typed(name, value)}"

    return _PIECES.sub(replaced, message)


def _as_typed(name: str, value: str) -> str:
    if value == "None":
        return "none"
    if value.startswith("{"):
        pair = re.fullmatch(rf"\{{({_QUOTED}): '?(.*?)'?\}}", value)
        return shlex.quote(f"{pair[1][1:-1]}={pair[2]}") if pair else value
    if value.startswith("[") and name != "skiprows":
        return shlex.quote(",".join(item[1:-1] for item in re.findall(_QUOTED, value)) or "a,b,c")
    return shlex.quote(value[1:-1].replace("\\\\", "\\") if value[0] in "'\"" else value)
