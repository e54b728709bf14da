"""The options that settle what a CSV file leaves open. Most are named as in pandas."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from nvtab.errors import ArgumentError
from nvtab.io.sizes import as_count
from nvtab.schema import as_names


@dataclass(frozen=True)
class CsvOptions:
    sep: str | None = None
    header: int | str | None = "infer"
    names: tuple[str, ...] | None = None
    skiprows: int | tuple[int, ...] = 0  # so many lines, or these ones
    skipfooter: int | None = None
    encoding: str | None = None
    quotechar: str | None = '"'
    escapechar: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    na_values: tuple[str, ...] = ()
    na_numbers: tuple[str, ...] = ()  # those of them that were given as numbers
    dayfirst: bool | None = None
    date_format: str | None = None

    @staticmethod
    def parse(given: Mapping[str, Any]) -> CsvOptions:
        if None not in (given.get("sep"), given.get("delimiter")):
            raise ArgumentError("Give only one of sep and delimiter.")
        given = {n: v for n, v in given.items() if v is not None or n not in ("sep", "delimiter")}
        options = {"sep" if name == "delimiter" else name: value for name, value in given.items()}
        known = [field.name for field in fields(CsvOptions) if field.name != "na_numbers"]
        if unknown := [name for name in options if name not in known]:
            raise ArgumentError(
                f"Dataset has no option {unknown[0]!r} for CSV. It has {', '.join(known)}, and "
                "its own columns and dtypes."
            )
        if options.get("sep") == r"\t":
            options["sep"] = "\t"
        _check_separator(options)
        for name in ("quotechar", "escapechar", "decimal"):
            value = options.get(name)
            is_one = isinstance(value, str) and len(value.encode()) == 1 and value not in "\r\n"
            if value is not None and not is_one:
                raise ArgumentError(f"{name} must be one ASCII character, but is {value!r}.")
        if options.get("decimal") not in (None, ".", ","):
            raise ArgumentError(f"decimal must be '.' or ',', but is {options['decimal']!r}.")
        if options.get("decimal") and options["decimal"] == options.get("thousands"):
            raise ArgumentError("decimal and thousands must differ.")
        if options.get("header", "infer") not in ("infer", None):
            options["header"] = as_count("header", options["header"], 0)
        if options.get("names") is not None:
            options["names"] = as_names(options["names"])
        if options.get("encoding"):
            options["encoding"] = _codec(options["encoding"])
        options["skiprows"] = _skipped(options.get("skiprows") or 0)
        if options.get("skipfooter") is not None:
            options["skipfooter"] = as_count("skipfooter", options["skipfooter"], 0)
        tokens = options.get("na_values", ())
        if isinstance(tokens, Mapping):
            raise ArgumentError("na_values must be a value or a list, which holds for all columns.")
        tokens = [tokens] if isinstance(tokens, str) or not isinstance(tokens, Iterable) else tokens
        tokens = [token for token in tokens if token is not None]
        options["na_values"] = tuple(sorted(map(str, tokens)))
        options["na_numbers"] = tuple(str(token) for token in tokens if not isinstance(token, str))
        if len(codes := re.findall("%[^%]", options.get("date_format") or "")) > len(set(codes)):
            raise ArgumentError(f"date_format={options['date_format']!r} has a code twice.")
        return CsvOptions(**options)


def _check_separator(options: Mapping[str, Any]) -> None:
    if options.get("escapechar") and options["escapechar"] == options.get("quotechar", '"'):
        raise ArgumentError("Doubled quotes need no option, so leave out escapechar=.")
    if (sep := options.get("sep")) is None:
        return
    if not isinstance(sep, str) or not re.fullmatch(r"[^\r\n]+", sep) or not sep.isascii():
        raise ArgumentError(f"sep must be one or more ASCII characters, but is {sep!r}.")
    if len(sep) > 1 and re.search(r"[\\+*\[]", sep):
        raise ArgumentError(
            f"sep is taken as it stands, but {sep!r} looks like a regular expression."
        )
    if any(options.get(name) and options[name] in sep for name in ("quotechar", "escapechar")):
        raise ArgumentError(f"sep={sep!r} must not hold the quotechar or the escapechar.")


def _skipped(given: Any) -> int | tuple[int, ...]:
    if isinstance(given, list | tuple | set | range):
        return tuple(sorted({as_count("each of skiprows", line, 0) for line in given}))
    return as_count("skiprows", given, 0)


def _codec(name: str) -> str:
    try:
        return codecs.lookup(name).name.removesuffix("-sig")
    except LookupError:
        raise ArgumentError(f"There is no encoding {name!r}.") from None
