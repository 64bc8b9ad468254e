"""A policy, and the process that results from following it."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from dp_solver.model.arrays import Bools, Floats, Ints, items_of, offsets
from dp_solver.model.budget import MAX_TRANSITIONS, reserve
from dp_solver.model.process import Process
from dp_solver.model.rational import Reader
from dp_solver.model.refusal import refuse
from dp_solver.model.transforms import follow, mix, restrict


@dataclass(frozen=True, eq=False)
class Policy:
    # For each state of the process: its choice, or its likeliest one, or -1 where the policy says nothing.
    choices: Ints
    # The chance of each choice. None if the policy is deterministic.
    weights: Floats | None = None
    # (state, action) where it names an action that is not legal there.
    illegal: tuple[tuple[int, int], ...] = ()

    @classmethod
    def uniform(cls, process: Process) -> "Policy":
        return cls(process.first_choices(), 1 / np.diff(process.first)[process.owner])

    def chances(self, process: Process, exploration: float = 0.0) -> Floats:
        """The chance of each choice, when acting uniformly with chance `exploration`."""
        weights = self.weights
        if weights is None:
            weights = np.zeros(process.n_choices)
            weights[self.choices[self.choices >= 0]] = 1.0
        if not exploration:
            return weights
        return (1 - exploration) * weights + exploration / np.diff(process.first)[process.owner]

    def missing(self, process: Process) -> Bools:
        return (self.choices < 0) & ~process.is_terminal


def _lotteries(
    process: Process, first: Ints, starts: Ints, choices: Ints, chosen: Floats, exploration: float
) -> Process:
    """New choice i draws from its range of `choices` by the weights `chosen`, or with chance `exploration` evenly."""
    counts, read = np.diff(starts), Reader()
    weights = (1 - exploration) * chosen + np.repeat(exploration / counts, counts)

    def exact_weights(choice: int) -> list[tuple[int, Fraction]]:
        span = slice(starts[choice], starts[choice + 1])
        given, random = [read(weight) for weight in chosen[span].tolist()], read(exploration)
        total = sum(given)
        mixed = ((1 - random) * weight / total + random / len(given) for weight in given)
        return [(old, weight) for old, weight in zip(choices[span].tolist(), mixed, strict=True) if weight]

    return mix(process, first, (starts, choices, weights), exact_weights)


def softened(process: Process, exploration: float) -> Process:
    """The same choices, each of which is replaced by a uniform one with chance `exploration`."""
    counts = np.diff(process.first)[process.owner]
    reserve(40 * (total := int(counts.sum(dtype=np.int64))), "exploration")
    if total > MAX_TRANSITIONS:
        raise refuse("model_too_large", "exploration", "States have too many actions to mix.", "Give a policy too.")
    starts = offsets(counts)
    choices = items_of(process.first[process.owner], starts)
    chosen = (choices == np.repeat(np.arange(process.n_choices), counts)).astype(np.float64)
    return _lotteries(process, process.first, starts, choices, chosen, exploration)


def obeying(process: Process, policy: Policy, exploration: float = 0.0) -> Process:
    """The process in which the policy is followed. Where it says nothing, every choice remains."""
    missing = policy.missing(process)
    if exploration and missing.any():
        process, exploration = softened(process, exploration), 0.0
    if policy.weights is None and not exploration and not missing.any():
        return follow(process, policy.choices)
    chosen, free = policy.chances(process), missing[process.owner]
    if policy.weights is None and not exploration:
        return restrict(process, (chosen > 0) | free)[0]
    choices = np.flatnonzero((chosen > 0) | free | (exploration > 0)).astype(np.int32)
    owner = process.owner[choices]
    begins = np.flatnonzero((np.diff(owner, prepend=-1) > 0) | free[choices])
    first = offsets(np.bincount(owner[begins], minlength=process.n_states))
    starts = np.append(begins, len(choices)).astype(np.int32)
    return _lotteries(process, first, starts, choices, (chosen + free)[choices], exploration)
