"""The random variables of `dynamics`. Each gives its values and their chances, as outcomes by (state, action) pairs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from dp_solver.forms.constants import extent
from dp_solver.forms.document import RandomVariable
from dp_solver.forms.expressions import Compiler
from dp_solver.forms.operations import Array, Node, constant, shared
from dp_solver.forms.scalars import Fractions, Strict
from dp_solver.model.rational import Reader
from dp_solver.model.refusal import refuse
from dp_solver.model.table import ROW_SUM_TOLERANCE

MAX_OUTCOMES = 1_000_000
MAX_BLOCK_OUTCOMES = 20_000_000
POISSON_TAIL = 1e-17
# Up to this many trials, in a small model, a binomial's chances are worked out as fractions.
_EXACT_TRIALS = 100


class Invalid(Exception):
    """A parameter is wrong at one pair."""

    def __init__(self, wrong: Array, what: Callable[[int], str]) -> None:
        self.pair = int(np.argmax(wrong))
        self.what = what(self.pair)


def check_outcomes(count: float, pairs: int, where: str) -> None:
    if count > MAX_OUTCOMES or count * pairs > MAX_BLOCK_OUTCOMES:
        what = (
            f"It has {count:.3g} joint outcomes for each action. The limits are {MAX_OUTCOMES:,}, "
            f"and {MAX_BLOCK_OUTCOMES:,} over the actions of one state."
        )
        raise refuse("model_too_large", where, what, "Use fewer or narrower random variables.")


def _from_ratios(ratio: Array, mode: Array) -> Array:
    """Chances from ratio[k] = p(k + 1)/p(k), multiplied outward from the mode so that nothing overflows."""
    k = np.arange(len(ratio))[:, None]
    weights = np.ones((len(ratio) + 1, ratio.shape[1]))
    weights[1:] = np.cumprod(np.where(k >= mode, ratio, 1.0), axis=0)
    weights[:-1] *= np.cumprod(np.where(k < mode, 1 / ratio, 1.0)[::-1], axis=0)[::-1]
    return weights / weights.sum(0)


@dataclass
class Distribution:
    name: str
    where: str
    kind: str
    parameters: list[Node]
    values: Array = None
    is_name: bool = False
    lump_at: int | None = None
    # The highest value at which a Poisson tail was lumped, for each block so far.
    cuts: set[int] = field(default_factory=set)

    def outcomes(self, parameters: Array, exact: Fractions | None) -> tuple[Array, Array]:
        """`parameters` has a row for each, and one column or one for each pair. So have the results, by outcome."""
        if self.kind == "values":
            total = parameters.sum(0)
            if (wrong := (parameters < 0).any(0) | (np.abs(total - 1) > ROW_SUM_TOLERANCE)).any():
                raise Invalid(
                    wrong, lambda pair: f"The probs are {parameters[:8, pair].tolist()}, with sum {total[pair]:.9g}."
                )
            return self.values, parameters / np.where(np.abs(total - 1) > 1e-14, total, 1.0)
        if self.kind == "uniform":
            return self._uniform(parameters[0], parameters[1], exact)
        key = parameters[0] if len(parameters) == 1 else parameters[0] + 1j * parameters[1]
        _, first, column = np.unique(key, return_index=True, return_inverse=True)
        check = self._check_poisson if self.kind == "poisson" else self._check_binomial
        count = check(*parameters)
        check_outcomes(count, len(key), self.where)
        if self.kind == "poisson":
            chances = self._poisson(int(count), parameters[0, first])
        else:
            chances = _binomial(int(count), parameters[0, first], parameters[1, first], exact)
        return np.arange(len(chances), dtype=np.float64)[:, None], chances[:, column]

    def _uniform(self, low: Array, high: Array, exact: Fractions | None) -> tuple[Array, Array]:
        if (wrong := (low > high) | (low % 1 != 0) | (high % 1 != 0)).any():
            raise Invalid(wrong, lambda pair: f"Its range is {low[pair]:g} to {high[pair]:g}, not rising integers.")
        count = high - low + 1
        check_outcomes(count.max(), len(count), self.where)
        if exact is not None:
            exact.update({1 / size: Fraction(1, size) for size in set(map(int, count))})
        steps = np.arange(count.max())[:, None]
        return low + steps, (steps < count) / count

    def _check_binomial(self, n: Array, p: Array) -> float:
        if (wrong := (n < 0) | (n % 1 != 0) | (p < 0) | (p > 1)).any():
            raise Invalid(wrong, lambda pair: f"It has n = {n[pair]:g} and p = {p[pair]:g}.")
        return float(n.max()) + 1

    def _check_poisson(self, mean: Array) -> float:
        if (mean < 0).any():
            raise Invalid(mean < 0, lambda pair: f"Its mean is {mean[pair]:g}.")
        return float(max(mean.max() + 12 * mean.max() ** 0.5 + 30, min(self.lump_at or 0, 10**18) + 1))

    def _poisson(self, count: int, mean: Array) -> Array:
        chances = _from_ratios(mean / np.arange(1, count)[:, None], np.floor(mean))
        tail = np.cumsum(chances[::-1], axis=0)[::-1]
        cut = (tail >= POISSON_TAIL).sum(0) - 1 if self.lump_at is None else np.full(len(mean), self.lump_at)
        self.cuts.add(int(cut.max()))
        k = np.arange(count)[:, None]
        return np.where(k < cut, chances, np.where(k == cut, tail, 0.0))[: cut.max() + 1]


def _binomial(count: int, n: Array, p: Array, exact: Fractions | None) -> Array:
    if exact is None or count > _EXACT_TRIALS:
        k = np.arange(count - 1)[:, None]
        ratio = np.where(k < n, (n - k) / (k + 1) * (p / (1 - p)), 0.0)
        return _from_ratios(ratio, np.minimum(np.floor((n + 1) * p), n))
    chances, read = np.zeros((count, len(n))), Reader(exact)
    for column, (trials, chance) in enumerate(zip(map(int, n), map(read, p), strict=True)):
        for wins in range(trials + 1):
            mass: Fraction = math.comb(trials, wins) * chance**wins * (1 - chance) ** (trials - wins)
            if float(mass):
                chances[wins, column], exact[float(mass)] = float(mass), mass
    return chances


def declare_random(variable: RandomVariable, where: str, compiler: Compiler) -> Distribution:
    kinds = [kind for kind in ("values", "poisson", "binomial", "uniform") if getattr(variable, kind) is not None]
    stray = (variable.probs is not None and kinds != ["values"]) or (variable.max is not None and kinds != ["poisson"])
    if len(kinds) != 1 or stray:
        mend = 'Give one of: "values" with "probs", "poisson": mean, "binomial": {"n", "p"}, "uniform": {"min", "max"}.'
        raise refuse("invalid_model", where, "It does not have exactly one distribution.", mend)
    if variable.values is None:
        compiler.declare(variable.name, where, 1e16, whole=True)
        return Distribution(variable.name, where, kinds[0], [], lump_at=variable.max)
    values, is_name = compiler.names.encode(variable.values, f"{where}.values", known_only=False)
    compiler.declare(variable.name, where, *extent(values), is_name)
    return Distribution(variable.name, where, "values", [], np.array(values)[:, None], is_name)


def compile_parameters(variable: RandomVariable, where: str, compiler: Compiler) -> list[Node]:
    """A second step, since parameters may use `let`, which may use any variable."""
    if variable.values is None:
        given = variable.poisson if variable.poisson is not None else variable.binomial or variable.uniform
        formulas = given if isinstance(given, tuple) else dict(given).values() if isinstance(given, Strict) else [given]
        return [compiler.compile(formula, where) for formula in formulas if formula is not None]
    count, where = len(variable.values), f"{where}.probs"
    if variable.probs is None:
        return [compiler.compile(f"1/{count}", where)] * count
    if isinstance(variable.probs, str):
        row = compiler.compile(variable.probs, where)
        if len(row.levels) == 1 and row.levels[0].is_list and len(row.levels[0].keys) == count:
            return [compiler.look_up(row.text, shared(row), constant(place)) for place in range(count)]
    elif len(variable.probs) == count:
        return [compiler.compile(formula, where) for formula in variable.probs]
    raise refuse("invalid_model", where, f"It does not give {count} probabilities.", "Give one for each value.")
