"""At gamma = 1: loops whose rewards cancel, as potential-based shaping and fair games make.

An end component is balanced if some h has r + Ph − h = 0 on all its choices. With h = 0 elsewhere, the first n rewards
of any run sum, in expectation, to h(s) − E[h(Xₙ)] plus those of the model with rewards r + Ph − h. In that model the
component pays nothing, and staying in it for ever counts as 0, where in truth it lies between −max h and −min h.
A constant may be added to h on each component. So with min h = 0 that model's optimum, plus h, is above V*, and with
max h = 0 it is below (Ng, Harada and Russell, 1999, have the identity for runs that end).
"""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from dp_solver.model.arrays import UNIT_ROUNDOFF, Bools, Floats, Ints
from dp_solver.model.end_components import EndComponents
from dp_solver.model.process import ExactRow, Process
from dp_solver.model.transforms import with_rewards
from dp_solver.proof.advantage import advantages

# A loop that misses balance by less than this share of its rewards and potential is balanced as its author meant it.
WITHIN_ROUNDING = 1e-11
# Of the roundings that the new rewards are charged, this many carry the error of computing them.
_ROUNDINGS_FOR_SHIFT = 16


@dataclass(frozen=True)
class Balance:
    """Balanced end components. `potential` is their h, and is 0 elsewhere."""

    parts: EndComponents
    potential: Floats
    # For each state: how far its h can be from one that balances the rewards exactly.
    drift: Floats
    # None unless the balance was checked in rationals.
    exact_potential: list[Fraction] | None = None


def by_component(pick: np.ufunc, labels: Ints, numbers: Floats, count: int, default: float) -> Floats:
    """For each label, the least or the most of its numbers."""
    found = np.full(count, default)
    pick.at(found, labels, numbers)
    return found


def check_balance(
    process: Process, parts: EndComponents, potential: Floats, toward_root: Ints, steps: Floats
) -> tuple[Bools, Floats]:
    """For each state: whether its component is balanced to within rounding, and the drift of its potential.

    `toward_root` has an inner choice at all members but one of each component. `steps` proposes the expected steps
    that it takes to that one. An error in h can grow by no more than the imbalance with each of those.
    """
    n, label, inner = process.n_states, parts.label, np.flatnonzero(parts.inner)
    owners = label[process.owner[inner]]
    gain, error = (array[inner] for array in advantages(process, potential))
    scale = (np.abs(process.reward) if process.reward_scale is None else process.reward_scale)[inner]
    span = by_component(np.maximum, label, np.abs(potential), n, 0.0)
    size = span + by_component(np.maximum, owners, scale, n, 0.0)
    misses = np.zeros(n, np.bool_)
    misses[owners[~(np.abs(gain) <= WITHIN_ROUNDING * size[owners] + error)]] = True

    counted, slack = advantages(with_rewards(process, np.ones(process.n_choices)), steps)
    moving = np.flatnonzero(toward_root >= 0)
    # If one step brings `steps` down by at least 1 − excess, the true steps are at most steps/(1 − excess).
    excess = by_component(np.maximum, label[moving], (counted + slack)[toward_root[moving]], n, 0.0)
    longest = np.where(excess < 0.5, 2 * by_component(np.maximum, label, steps, n, 0.0), np.inf)
    imbalance = by_component(np.maximum, owners, np.abs(gain) + error, n, 0.0) + 8 * UNIT_ROUNDOFF * span
    drift = 2 * imbalance * longest
    is_balanced = ~misses & (drift < np.inf) & (by_component(np.minimum, label, steps, n, 0.0) >= 0)
    return is_balanced[label] & parts.member, np.where(parts.member, drift[label], 0.0)


def unshaped(process: Process, balance: Balance, zero_at: Ints) -> tuple[Process, Floats, list[Fraction] | None]:
    """The process with rewards r + Ph − h, and that h, shifted so that each state's `zero_at` has h = 0."""
    parts, exact, exact_row = balance.parts, balance.exact_potential, process.exact_row
    potential = balance.potential - balance.potential[zero_at]
    gain, error = advantages(process, potential)
    drift = balance.drift + 2 * UNIT_ROUNDOFF * (np.abs(potential) + np.abs(balance.potential[zero_at]))
    error += 2 * (drift[process.owner] + process.matrix() @ drift)
    is_moved = parts.member[process.owner] | (process.matrix() @ parts.member > 0)
    scale = np.abs(process.reward) if process.reward_scale is None else process.reward_scale
    scale = np.where(is_moved, np.abs(gain) + error / (_ROUNDINGS_FOR_SHIFT * UNIT_ROUNDOFF), scale)
    reward = np.where(is_moved, gain, process.reward)
    reward[parts.inner] = scale[parts.inner] = 0.0
    shifted = exact and [here - exact[origin] for here, origin in zip(exact, zero_at.tolist(), strict=True)]

    def shifted_row(choice: int) -> ExactRow:
        assert exact_row is not None and shifted is not None
        reward, outcomes = exact_row(choice)
        return reward + sum(prob * shifted[state] for state, prob in outcomes) - shifted[
            process.owner[choice]
        ], outcomes

    roundings = process.roundings + _ROUNDINGS_FOR_SHIFT
    changed = replace(process, reward=reward, reward_scale=scale, roundings=roundings)
    return replace(changed, exact_row=shifted_row if shifted else None), potential, shifted
