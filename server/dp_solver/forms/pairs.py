"""A program evaluated at a block of (state, action) pairs.

Arrays have one axis for each random variable and a last one for the pairs. By broadcasting, each part of an
expression is computed only over the random variables that it uses.
"""

import math
from collections.abc import Collection
from functools import reduce

import numpy as np

from dp_solver.forms.distributions import Invalid, check_outcomes
from dp_solver.forms.operations import Arithmetic, Array, Node, Scope
from dp_solver.forms.program import Program, Rule
from dp_solver.forms.scalars import Fractions
from dp_solver.forms.variables import show
from dp_solver.model.arrays import Ints
from dp_solver.model.refusal import Refusal, refuse
from dp_solver.model.text import quote

_GUARD = 'Guard it with "x if c else y", or rule the action out with "allowed".'


def _first(wrong: Array, arrays: dict[str, Array]) -> dict[str, Array]:
    """Each array's value at the first wrong place, taking the last axis as the slowest."""
    shape = np.broadcast_shapes(np.shape(wrong), *map(np.shape, arrays.values()))
    flipped = np.asarray(wrong).reshape((1,) * (len(shape) - np.ndim(wrong)) + np.shape(wrong)).T
    index = np.unravel_index(np.argmax(flipped), flipped.shape)[::-1]
    return {name: np.broadcast_to(array, shape)[index] for name, array in arrays.items()}


class Evaluation:
    """Expressions over given states, and actions if any. A failure is refused with the place where it happened."""

    def __init__(self, program: Program, states: Array, actions: Array | None = None) -> None:
        self.program = program
        self._numbers = {" state": states} | ({} if actions is None else {" action": actions})
        self.scope = Scope(program.states.decode(states) | ({} if actions is None else program.actions.decode(actions)))

    def refusal(self, rule: Rule, wrong: Array, what: str = "", mend: str = _GUARD) -> Refusal:
        """With no `what`, the rule is NaN there. Otherwise {} in it stands for the rule's value."""
        program, point = self.program, _first(wrong, self.scope.variables | self._numbers)
        place = [
            f"{key[1:]} {quote(space.names[int(point[key])])}"
            for key, space in ((" state", program.states), (" action", program.actions))
            if key in point
        ]
        named = {variable.name for variable in program.random if variable.is_name}

        def shown(value: Array, is_name: bool) -> str:
            return quote(program.compiler.names.name_of(value)) if is_name else show(float(value))

        drawn = sorted(rule.node.uses & program.random_names)
        place += [f"{name} = {shown(point[name], name in named)}" for name in drawn]
        scope = Scope(point)
        if what and not np.isnan(value := scope.value(rule.node)):
            what = what.replace("{}", shown(value, rule.node.is_name), 1)
        else:
            culprit = scope.culprit(rule.node)
            what, mend = f"{quote(culprit.text)} {culprit.failure}.", _GUARD
        return refuse("invalid_model", f"{rule.where} at {', '.join(place)}", what, mend)

    def value(self, rule: Rule, matters: Array = True) -> Array:
        value = self.scope.value(rule.node)
        if not rule.node.risky or not (failed := np.isnan(value)).any():
            return value
        if (wrong := failed & matters).any():
            raise self.refusal(rule, wrong)
        return np.where(failed, 0.0, value)


class Pairs(Evaluation):
    def __init__(self, program: Program, states: Ints, actions: Ints, exact: Fractions | None) -> None:
        super().__init__(program, states, actions)
        self.states, self.count = states, len(states)
        self.chances: dict[str, Array] = {}
        self._means: dict[int, tuple[Array, Array]] = {}
        for axis, variable in enumerate(program.random):
            given = [self.value(Rule(variable.where, node)) for node in variable.parameters]
            varies = any(map(np.ndim, given))
            check_outcomes(len(given), self.count if varies else 1, variable.where)
            parameters = np.array(np.broadcast_arrays(*given) if varies else given).reshape(len(given), -1)
            try:
                values, chances = variable.outcomes(parameters, exact)
            except Invalid as invalid:
                rule, wrong = Rule(variable.where, variable.parameters[0]), np.arange(self.count) == invalid.pair
                mend = "Chances must be from 0 to 1 and sum to 1; counts and means must not be negative."
                raise self.refusal(rule, wrong, invalid.what, mend) from None
            shape = (1,) * axis + (len(chances),) + (1,) * (len(program.random) - axis - 1) + (-1,)
            self.scope.variables[variable.name] = values.reshape(shape)
            self.chances[variable.name] = chances.reshape(shape)

    def width(self, names: Collection[str]) -> int:
        """The joint outcomes of these random variables."""
        return math.prod(self.chances[name].size // self.chances[name].shape[-1] for name in names)

    def joint(self, names: Collection[str], where: str) -> Array:
        """Their joint chances."""
        check_outcomes(self.width(names), self.count, where)
        factors = [chance for name, chance in self.chances.items() if name in names]
        return reduce(np.multiply, factors, np.ones((1,) * (len(self.chances) + 1)))

    def flat(self, array: Array, joint: Array) -> Array:
        """As outcomes by pairs."""
        return np.broadcast_to(array, (*joint.shape[:-1], self.count)).reshape(-1, self.count)

    def next_code(self, axes: list[int], joint: Array, ends: Array = False) -> Array:
        """These state variables' share of the next state's number. Where the episode `ends` they may be anything."""
        code, space = 0.0, self.program.states
        for place in axes:
            axis, rule = space.axes[place], self.program.next[place]
            places, valid = axis.place_of(self.scope.value(rule.node), rule.node.whole)
            if not valid.all():
                if (wrong := ~valid & (joint > 0) & ~np.asarray(ends)).any():
                    span = f"{quote(axis.names[0])} to {quote(axis.names[len(axis.names) - 1])}"
                    mend = 'Clip it with min and max, widen the range, or rule the action out with "allowed".'
                    raise self.refusal(rule, wrong, f"It becomes {{}}, which is not among its values, {span}.", mend)
                places = np.where(valid, places, 0.0)
            code = code + places * space.strides[place]
        return code

    def mean(self, rule: Rule) -> tuple[Array, Array]:
        """The expected value at each pair, and the size of the terms in it."""
        if id(rule.node) not in self._means:
            if operation := separable(rule.node, self.program.random_names):
                means, sizes = zip(*(self.mean(Rule(rule.where, part)) for part in rule.node.children), strict=True)
                found = operation(*means), (np.multiply if operation is np.multiply else np.add)(*sizes)
            else:
                joint = self.joint(rule.node.uses & self.program.random_names, rule.where)
                terms = self.value(rule, joint > 0) * joint
                outcomes = tuple(range(terms.ndim - 1))
                found = terms.sum(outcomes), np.abs(terms).sum(outcomes)
                self._check_tails(rule, terms, found[1])
            self._means[id(rule.node)] = found
        return self._means[id(rule.node)]

    def _check_tails(self, rule: Rule, terms: Array, size: Array) -> None:
        """A tail that was lumped unasked must not matter, and it does if the rule grows as fast as the chances fall."""
        for axis, variable in enumerate(self.program.random):
            if variable.kind == "poisson" and variable.lump_at is None and variable.name in rule.node.uses:
                chance = self.chances[variable.name]
                last = chance.shape[axis] - 1 - np.argmax(np.flip(chance, axis) > 0, axis, keepdims=True)
                lumped = np.abs(np.take_along_axis(terms, last, axis)) * (np.take_along_axis(chance, last, axis) < 1e-9)
                if (lumped > 1e-10 * np.maximum(size, 1.0)).any():
                    what = f"It grows so fast with {variable.name} that its mean depends on where the tail is cut."
                    raise refuse("invalid_model", rule.where, what, f'Give {variable.name} a "max".')


def separable(node: Node, random: frozenset[str]) -> np.ufunc | None:
    """The operation, if the node's mean follows from its two children's, each over fewer random variables."""
    if not isinstance(node.operation, Arithmetic) or len(node.uses & random) < 2:
        return None
    function = node.operation.function
    if function is np.multiply:
        return None if node.children[0].uses & node.children[1].uses & random else np.multiply
    return np.add if function is np.add else np.subtract if function is np.subtract else None


def random_sets(node: Node, random: frozenset[str], seen: set[int]) -> set[frozenset[str]]:
    """The sets of random variables over which `Pairs.mean` will sum."""
    if id(node) in seen:
        return set()
    seen.add(id(node))
    if separable(node, random):
        return set().union(*(random_sets(child, random, seen) for child in node.children))
    return {node.uses & random}
