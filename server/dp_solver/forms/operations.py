"""The operations of an expression, on arrays of doubles.

A failure, such as a division by zero, gives NaN. NaN spreads through everything that uses it, and through nothing
that does not, so a failure in a branch that is not taken does no harm.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from dp_solver.model.arrays import UNIT_ROUNDOFF, Floats
from dp_solver.model.jit import kernel

Array = Any

_EXACT_INTEGERS = 2.0**53
_DECIMALS = 1e9


@dataclass(frozen=True, eq=False)
class Node:
    text: str
    # A variable's name, or else how to compute the node from its children.
    operation: str | Callable[..., Array]
    children: tuple["Node", ...] = ()
    # What is known without evaluating: a limit on |value|, whether it is an integer, and whether it can be NaN.
    bound: float = math.inf
    whole: bool = False
    risky: bool = False
    # The value is the code of a name such as "low", not a number.
    is_name: bool = False
    uses: frozenset[str] = frozenset()
    depth: int = 0
    # What went wrong, if the node is NaN and its inputs are not.
    failure: str = "overflows"
    # For a constant list or dict: the look-ups still to apply, outermost first.
    levels: tuple["Level", ...] = ()
    is_shared: bool = False


@dataclass
class Scope:
    """The variables' values. Expressions that are named by `let` are computed once."""

    variables: dict[str, Array]
    _shared: dict[int, Array] = field(default_factory=dict)

    def value(self, node: Node) -> Array:
        if isinstance(node.operation, str):
            return self.variables[node.operation]
        if id(node) in self._shared:
            return self._shared[id(node)]
        value = node.operation(*[self.value(child) for child in node.children])
        if node.is_shared:
            self._shared[id(node)] = value
        return value

    def culprit(self, node: Node) -> Node:
        """For single values at which `node` is NaN: the innermost part that failed."""
        inputs = node.children
        if node.operation is choose and not np.isnan(test := self.value(inputs[0])):
            inputs = (inputs[1 if test else 2],)
        return next((self.culprit(child) for child in inputs if np.isnan(self.value(child))), node)


@dataclass(frozen=True)
class Level:
    """One depth of a nested constant: items[container, place of the key], NaN where there is none."""

    keys: Array
    items: Array
    keys_are_names: bool
    is_list: bool

    def __call__(self, container: Array, key: Array) -> Array:
        place = np.minimum(np.searchsorted(self.keys, key), len(self.keys) - 1)
        found = (self.keys[place] == key) & ~np.isnan(container)
        return np.where(found, self.items[np.nan_to_num(container).astype(np.intp), place], np.nan)


@kernel
def _tidy(values: Floats, other: Floats) -> None:
    for i in range(len(values)):
        value = values[i]
        size = abs(value) + (abs(other[i]) if len(other) else 0.0)
        # Adding and taking away 1.5·2^52 rounds to an integer.
        decimal = (value * _DECIMALS + 6755399441055744.0 - 6755399441055744.0) / _DECIMALS
        values[i] = decimal if size < 1e6 and abs(value - decimal) <= 4 * UNIT_ROUNDOFF * size else value


def tidy(value: Array, cancelled: Array = None) -> Array:
    """A result within rounding of a short decimal is that decimal, so that 0.1 * 3 - 0.3 is 0, as it is on paper.

    `value` must be a new array. `cancelled` is an operand whose own rounding the result carries.
    """
    value = np.asarray(value, order="C")
    other = np.empty(0) if cancelled is None else np.broadcast_to(cancelled, value.shape)
    _tidy(value.reshape(-1), np.require(other, np.float64, ["C", "W"]).reshape(-1))
    return value


def finite(value: Array) -> Array:
    return np.where(np.isfinite(value), value, np.nan)


def carrying(result: Array, *inputs: Array) -> Array:
    """A truth value as 0 or 1, or NaN if an input is."""
    return reduce(np.add, (given * 0.0 for given in inputs), result)


def choose(test: Array, chosen: Array, other: Array) -> Array:
    result = np.where(test != 0, chosen, other)
    return result + test * 0.0 if np.isnan(test).any() else result


def floor_divide(top: Array, bottom: Array) -> Array:
    """NaN too where the dividend is so large that doubles have lost its last digits."""
    quotient = top / bottom
    is_whole = np.all(np.rint(bottom) == bottom)
    return np.where(np.abs(top) < _EXACT_INTEGERS, np.floor(quotient if is_whole else tidy(quotient)), np.nan)


def modulo(top: Array, bottom: Array) -> Array:
    return top - floor_divide(top, bottom) * bottom


def power(base: Array, exponent: Array) -> Array:
    return carrying(np.power(base, exponent), base, exponent)


def constant(value: float, text: str = "", is_name: bool = False) -> Node:
    number = np.float64(value)
    return Node(text or repr(value), lambda: number, (), abs(value), float(value).is_integer(), is_name=is_name)


def combine(text: str, operation: Callable[..., Array], *children: Node, risky: bool = False, **known: Any) -> Node:
    return Node(
        text,
        operation,
        children,
        risky=risky or any(child.risky for child in children),
        uses=frozenset().union(*(child.uses for child in children)),
        depth=1 + max(child.depth for child in children),
        **known,
    )


def shared(node: Node) -> Node:
    """The node, marked as used more than once. Computing it at each use could take exponential time."""
    return node if node.is_shared else replace(node, is_shared=True)


class Arithmetic:
    """An operation whose result is tidied unless it is an integer, and checked for overflow unless it cannot."""

    def __init__(self, function: Callable[..., Array], whole: bool, checked: bool) -> None:
        self.function, self._whole, self._checked = function, whole, checked

    def __call__(self, *inputs: Array) -> Array:
        value = self.function(*inputs)
        if not self._whole:
            cancels = self.function in (np.add, np.subtract, modulo)
            value = tidy(value, inputs[0] if cancels else None)
        return finite(value) if self._checked else value
