"""A formula's text as a tree. Python's parser reads it, and nothing in it is ever run."""

import ast
import math
import re
from functools import lru_cache
from itertools import pairwise
from typing import Any

import pyarrow as pa

from nvtab.errors import ArgumentError
from nvtab.graph.bound import Call, Constant, Name, Term

_MOST_CHARACTERS = 4096
_MOST_DEPTH = 100
# The middle of `a < b < c` is there twice, so chains within chains double at each level.
_MOST_TERMS = 10_000

_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.USub: "negative",
    ast.Not: "not",
    ast.And: "and",
    ast.Or: "or",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
# How many arguments each takes. None is two or more.
_FUNCTIONS = {
    **dict.fromkeys(["abs", "exp", "floor", "isnull", "log1p", "sqrt"], 1),
    **dict.fromkeys(["max", "min"]),
    "where": 3,
}
_BACKTICKS = "Put an unusual column name in backticks, as in `unit price`."
_MISTAKES = {
    r"&+|\bAND\b": "Write 'and'.",
    r"\|+|\bOR\b": "Write 'or'.",
    r"~|!(?!=)|\bNOT\b": "Write 'not'.",
    r"\^": "Write ** for a power.",
    r"<>": "Write != to compare.",
    r"(?<![=!<>])=(?![=<>])": "Write == to compare.",
    r"\b(is|IS)\b": "Write isnull(x) or not isnull(x).",
    r"\b(in|IN)\b": "Write x == 1 or x == 2.",
    r"\bif\b": "Write where(condition, a, b).",
    r"#": _BACKTICKS,
}
_TEXT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NAME = r"`[^`]+`"
_TOO_DEEP = f"it is nested more than {_MOST_DEPTH} deep. Split it into several formulas."


def parse(title: str, text: Any) -> Term:
    """Return the tree, in which only constants have types. `title` names the op in errors."""
    if not isinstance(text, str):
        raise ArgumentError(f"{title}: the formula must be text, but is {text!r}.")
    if len(text) > _MOST_CHARACTERS:
        raise ArgumentError(
            f"{title}: the formula has {len(text):,} characters, but the limit is "
            f"{_MOST_CHARACTERS:,}. Split it into several formulas."
        )
    return _parsed(title, text.strip())


def names_in(term: Term) -> tuple[str, ...]:
    """Return the columns that a formula names, each once."""
    if isinstance(term, Call):
        return tuple(dict.fromkeys(name for each in term.arguments for name in names_in(each)))
    return (term.name,) if isinstance(term, Name) else ()


@lru_cache(maxsize=256)
def _parsed(title: str, text: str) -> Term:
    return _Parser(title, text).parse()


def _masked(text: str) -> str:
    """Return one line for Python to parse, in which every part begins at the same byte.

    What is in quotes or backticks is blanked out, to be read from the text itself.
    """

    def blank(match: re.Match[str]) -> str:
        first, size = match[0][0], len(match[0].encode())
        if first in "'\"":
            return f"'{'_' * (size - 2)}'"
        return ("_" if first == "`" else " ") * size

    return re.sub(rf"{_TEXT}|{_NAME}|\s", blank, text, flags=re.DOTALL)


class _Parser:
    def __init__(self, title: str, text: str) -> None:
        self._title, self._text, self._terms = title, text, 0

    def parse(self) -> Term:
        term = self._term(self._python_tree(), depth=0)
        if not names_in(term):
            raise self._refusal(f"it names no column. {_BACKTICKS}")
        return term

    def _refusal(self, why: str) -> ArgumentError:
        shown = self._text if len(self._text) <= 200 else f"{self._text[:200]}..."
        return ArgumentError(f"{self._title} cannot read {shown!r}: {why}")

    def _python_tree(self) -> ast.expr:
        try:
            line = _masked(self._text)
        except UnicodeError:
            raise self._refusal("it is not valid Unicode.") from None
        for pattern, advice in _MISTAKES.items():
            if found := re.search(pattern, line):
                raise self._refusal(f"a formula has no {found[0]!r}. {advice}")
        try:
            return ast.parse(line, mode="eval").body
        except (RecursionError, MemoryError):  # how Python's parser reports its own limits
            raise self._refusal(_TOO_DEEP) from None
        except (SyntaxError, ValueError) as error:
            raise self._refusal(f"{error.args[0].rstrip('.?')}. {_BACKTICKS}") from None

    def _source(self, node: ast.expr) -> str:
        return self._text.encode()[node.col_offset : node.end_col_offset].decode()

    def _term(self, node: ast.expr, depth: int) -> Term:
        self._terms += 1
        if depth > _MOST_DEPTH:
            raise self._refusal(_TOO_DEEP)
        if self._terms > _MOST_TERMS:
            raise self._refusal(
                "it has too many chained comparisons within others. Join them with 'and'."
            )
        text = self._source(node)

        def call(function: str, arguments: list[ast.expr]) -> Term:
            return Call(text, function, tuple([self._term(each, depth + 1) for each in arguments]))

        match node:
            case ast.Name():  # not its `id`, in which Python has made one letter of µ and μ
                return Name(text, text[1:-1] if re.fullmatch(_NAME, text) else text)
            case ast.Constant(str()):
                return Constant(text, self._unquoted(text), dtype=pa.string())
            case ast.Constant(None):
                return Constant(text, None)
            case ast.Constant(int() | float() as number):
                return self._number(text, number)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return self._number(text, -number)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self._term(operand, depth + 1)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return call(_OPERATORS[type(op)], [operand])
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return call(_OPERATORS[type(op)], [left, right])
            case ast.BoolOp(op, values):
                return call(_OPERATORS[type(op)], values)
            case ast.Compare(left, ops, others) if all(type(op) in _OPERATORS for op in ops):
                pairs = zip(ops, pairwise([left, *others]), strict=True)
                links = tuple([call(_OPERATORS[type(op)], list(pair)) for op, pair in pairs])
                return links[0] if len(links) == 1 else Call(text, "and", links)
            case ast.Call(function, arguments, []):
                return call(self._function(function, len(arguments)), arguments)
        raise self._refusal(f"{text} is not arithmetic, a comparison or a function. {_BACKTICKS}")

    def _function(self, node: ast.expr, given: int) -> str:
        name = self._source(node)
        if name not in _FUNCTIONS:
            raise self._refusal(
                f"{name} is not one of its functions: {', '.join(sorted(_FUNCTIONS))}."
            )
        wanted = _FUNCTIONS[name]
        if (given != wanted) if wanted else (given < 2):
            count = "1 argument" if wanted == 1 else f"{wanted or '2 or more'} arguments"
            raise self._refusal(f"{name} takes {count}, but has {given}.")
        return name

    def _number(self, text: str, value: float) -> Term:
        if isinstance(value, bool):
            return Constant(text, value, dtype=pa.bool_())
        if isinstance(value, float) and math.isfinite(value):
            return Constant(text, value, dtype=pa.float64())
        if not -(2**63) <= value < 2**64:
            raise self._refusal(f"{text:.40} does not fit in 64 bits. Floats reach to 1e308.")
        return Constant(text, value, dtype=pa.int64() if value < 2**63 else pa.uint64())

    def _unquoted(self, text: str) -> str:
        # Python would read SQL's 'O''Brien' as OBrien.
        is_one_text = re.fullmatch(_TEXT, text, re.DOTALL)
        if not is_one_text or set(re.findall(r"\\(.)", text, re.DOTALL)) - set("\\'\""):
            raise self._refusal(
                f"{text} is not plain text in quotes. Put a backslash before a quote or a "
                "backslash within it, and before nothing else."
            )
        return re.sub(r"\\(.)", r"\1", text[1:-1])
