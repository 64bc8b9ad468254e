"""The state and action variables of `dynamics`: their values, their names, and their place in a state's number."""

import math
from dataclasses import dataclass

import numpy as np

from dp_solver.forms.constants import extent
from dp_solver.forms.document import Variable
from dp_solver.forms.expressions import Compiler
from dp_solver.forms.operations import Array, tidy
from dp_solver.model.arrays import Floats
from dp_solver.model.names import ListedNames, Names, NumberedNames, ProductNames
from dp_solver.model.refusal import refuse

_LARGEST_INTEGER = 10**15


def count_of(variables: list[Variable], where: str) -> int:
    """The number of combinations, from the declaration alone."""
    counts = []
    for place, variable in enumerate(variables):
        low, high = variable.min, variable.max
        if variable.values is not None and low is None and high is None:
            counts.append(len(variable.values))
        elif variable.values is None and low is not None and high is not None and low <= high:
            counts.append(high - low + 1)
        else:
            mend = 'Give integers "min" and "max", with min ≤ max, or else a list of "values".'
            raise refuse("invalid_model", f"{where}[{place}]", "It has no range.", mend)
    return math.prod(counts)


def show(value: float) -> str:
    return str(int(value)) if value.is_integer() else repr(value)


@dataclass(frozen=True)
class Axis:
    name: str
    names: Names
    # Listed values, as numbers. None: the integers from `low`.
    values: Floats | None
    low: int
    is_name: bool

    def value_at(self, places: Array) -> Array:
        return places + float(self.low) if self.values is None else self.values[places]

    def place_of(self, values: Array, whole: bool) -> tuple[Array, Array]:
        """Each value's place, and whether it is one of the axis's at all."""
        if self.values is None:
            places = values - self.low
            valid = (places >= 0) & (places < len(self.names))
            return places, valid if whole else valid & (places == np.rint(places))
        order = np.argsort(self.values)
        places = order[np.minimum(np.searchsorted(self.values[order], values), len(order) - 1)]
        return places * 1.0, self.values[places] == values


def _axis(variable: Variable, where: str, compiler: Compiler) -> Axis:
    if variable.values is None:
        assert variable.min is not None and variable.max is not None
        if (bound := max(abs(variable.min), abs(variable.max))) > _LARGEST_INTEGER:
            raise refuse("invalid_model", where, "Its range is beyond ±10^15.", "Shift it toward 0.")
        compiler.declare(variable.name, where, bound, whole=True)
        return Axis(variable.name, NumberedNames(range(variable.min, variable.max + 1)), None, variable.min, False)
    values, is_name = compiler.names.encode(variable.values, f"{where}.values", known_only=False)
    if not is_name:
        # As the expressions' results are, so that a step of 0.1 lands on what linspace made of 0.3.
        values = tidy(np.array(values)).tolist()
    names = [item if isinstance(item, str) else show(values[place]) for place, item in enumerate(variable.values)]
    if len(set(values)) < len(values) or any("," in name or not name or not name.isprintable() for name in names):
        what = "One is repeated, is empty or holds a comma or a control character."
        raise refuse("invalid_model", f"{where}.values", what, "Rename it.")
    compiler.declare(variable.name, where, *extent(values), is_name)
    return Axis(variable.name, ListedNames(names), np.array(values), 0, is_name)


class Space:
    """Every combination of some variables' values, the last variable running fastest."""

    def __init__(self, variables: list[Variable], where: str, compiler: Compiler) -> None:
        self.axes = [_axis(variable, f"{where}[{place}]", compiler) for place, variable in enumerate(variables)]
        self.names = ProductNames({axis.name: axis.names for axis in self.axes})
        self.strides = [math.prod(self.names.shape[place + 1 :]) for place in range(len(self.axes))]

    def decode(self, numbers: Array) -> dict[str, Array]:
        values = {}
        for axis in reversed(self.axes[1:]):
            numbers, places = np.divmod(numbers, len(axis.names))
            values[axis.name] = axis.value_at(places)
        return values | {self.axes[0].name: self.axes[0].value_at(numbers)}
