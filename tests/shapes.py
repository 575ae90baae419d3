"""Checks jaxtyping shapes while the tests run. Other annotations are mypy's to check."""

from beartype import beartype


def check(function):
    function.__annotations__ = {
        name: hint for name, hint in function.__annotations__.items() if "jaxtyping" in repr(hint)
    }
    return beartype(function)
