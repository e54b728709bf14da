"""Decorators that add a function to classes, under its own name."""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def method_of(*classes: type) -> Callable[[F], F]:
    return _adding(classes, lambda function: function)


def property_of(*classes: type) -> Callable[[F], F]:
    return _adding(classes, property)


def _adding(classes: tuple[type, ...], as_member: Callable[[Any], Any]) -> Callable[[F], F]:
    def add(function: F) -> F:
        for each in classes:
            setattr(each, function.__name__, as_member(function))
        return function

    return add
