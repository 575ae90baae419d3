"""Checks jaxtyping shapes while the tests run. Other annotations are mypy's to check."""

import jaxtyping
from beartype import beartype


def shaped(function):
    hints = getattr(function, "__annotations__", {})
    return {name: hint for name, hint in hints.items() if "jaxtyping" in repr(hint)}


def check(function):
    function.__annotations__ = shaped(function)
    return beartype(function)


def only_with_shapes(typechecker, wrap=jaxtyping.jaxtyped):
    """jaxtyping's import hook would wrap every function, at a greater cost than most of them have."""

    def decorate(one):
        return wrap(one, typechecker=typechecker) if shaped(one.__init__ if isinstance(one, type) else one) else one

    return decorate


jaxtyping.jaxtyped = only_with_shapes
