"""At gamma = 1: finding the end components whose rewards cancel, and the potential that shows it."""

from contextlib import suppress
from fractions import Fraction

import numpy as np

from dp_solver.engine.exact import evaluate_exactly
from dp_solver.engine.policy_iteration import policy_iteration
from dp_solver.engine.run import Run, Tolerance
from dp_solver.model.arrays import UNIT_ROUNDOFF, Bools, Floats, Ints, offsets
from dp_solver.model.end_components import EndComponents, end_components, states_with
from dp_solver.model.graph import steer
from dp_solver.model.process import Process
from dp_solver.model.rational import NotRational, as_double
from dp_solver.model.transforms import follow, restrict, select, with_rewards
from dp_solver.proof.advantage import advantages
from dp_solver.proof.balance import Balance, by_component, check_balance
from dp_solver.proof.classes import Classes
from dp_solver.proof.rational import ExactProcess

# A choice may be on a balanced loop if it is within one of these many roundings of the best. The first admits all.
_NEARNESS = (np.inf, 1e7, 1e4, 1e2)
_STEPS_TO_FIND_A_ROOT = 60
# Up to here a balance is checked in rationals.
_MOST_EXACT_MEMBERS, _MOST_EXACT_TRANSITIONS = 2_500, 50_000


def _only(process: Process, parts: EndComponents, members: Bools) -> EndComponents:
    label = np.where(members, parts.label, np.arange(process.n_states, dtype=np.int32))
    return EndComponents(label, parts.inner & members[process.owner], members)


def _toward_root(process: Process, parts: EndComponents) -> Ints:
    """A policy that leads each component's members to one of them, which runs tend to, so that it is soon reached."""
    inside, _ = restrict(process, parts.inner)
    moves, counts, visits = inside.matrix().T, np.maximum(np.diff(inside.first), 1), parts.member * 1.0
    for _ in range(_STEPS_TO_FIND_A_ROOT):
        visits = (visits + moves @ (visits / counts)[inside.owner]) / 2
    members = np.flatnonzero(parts.member)
    by_visits = members[np.lexsort((-visits[members], parts.label[members]))]
    is_root, policy = np.zeros(process.n_states, np.bool_), np.full(process.n_states, -1, np.int32)
    is_root[by_visits[np.diff(parts.label[by_visits], prepend=-1) != 0]] = True
    steer(process, policy, is_root, parts.inner)
    return policy


def _values_of(chain: Process) -> Floats:
    run = Run(chain, np.zeros(chain.n_states), Tolerance(0.0), may_loop=False)
    next(policy_iteration(run), None)
    return np.nan_to_num(run.values, posinf=0.0, neginf=0.0)


def _within_rounding(process: Process, candidates: Bools) -> tuple[Balance, Ints]:
    """Of the candidates' end components, those that pay something and are balanced; and the way to their roots."""
    parts = end_components(process, candidates)
    parts = _only(process, parts, states_with(process, parts, process.reward != 0))
    policy = _toward_root(process, parts)
    chain = follow(process, policy)
    potential, steps = _values_of(chain), _values_of(with_rewards(chain, np.ones(chain.n_choices)))
    members, drift = check_balance(process, parts, potential, policy, steps)
    balance = Balance(_only(process, parts, members), np.where(members, potential, 0.0), np.where(members, drift, 0.0))
    return balance, np.where(members, policy, np.int32(-1))


def _in_rationals(process: Process, balance: Balance, policy: Ints) -> Balance:
    """With the potential in fractions if every component balances exactly.

    One that does not is no balanced loop at all, unless the model's own numbers were rounded.
    """
    parts, inner = balance.parts, np.flatnonzero(balance.parts.inner).astype(np.int32)
    inside = select(process, inner, offsets(parts.inner)[process.first])
    if np.count_nonzero(policy >= 0) > _MOST_EXACT_MEMBERS or inside.n_transitions > _MOST_EXACT_TRANSITIONS:
        return balance
    exact = ExactProcess(inside)
    values = evaluate_exactly(exact, np.where(policy < 0, policy, np.searchsorted(inner, policy)).astype(np.int32))
    off = np.array(
        [exact.q_value(choice, values) != values[state] for choice, state in enumerate(inside.owner.tolist())]
    )
    if off.any() and process.has_rounded_inputs():
        return balance
    members = parts.member & ~np.isin(parts.label, parts.label[inside.owner[off]])
    fractions = [
        Fraction(int(value.p), int(value.q)) * kept for value, kept in zip(values, members.tolist(), strict=True)
    ]
    potential = np.array(list(map(as_double, fractions)))
    return Balance(_only(process, parts, members), potential, UNIT_ROUNDOFF * np.abs(potential), fractions)


def _joined(found: Balance, more: Balance) -> Balance:
    """They have no state in common."""
    label = np.where(more.parts.member, more.parts.label, found.parts.label)
    parts = EndComponents(label, found.parts.inner | more.parts.inner, found.parts.member | more.parts.member)
    return Balance(parts, found.potential + more.potential, found.drift + more.drift)


def find_balance(classes: Classes) -> Balance | None:
    """Among the end components whose best gain is 0, or too near 0 to be believed."""
    if classes.near_balance is None:
        return None
    process, (near, bias) = classes.process, classes.near_balance
    gain, error = advantages(process, bias)
    best = by_component(np.maximum, process.owner, gain, process.n_states, -np.inf)
    is_best = (gain == best[process.owner]) & near[process.owner]
    # The bias is no better than its largest residual.
    noise = error + np.max(np.abs(gain) + error, where=is_best & classes.looping, initial=0.0)
    found, toward_root = None, np.full(process.n_states, -1, np.int32)
    for nearness in _NEARNESS:
        open_ = near if found is None else near & ~found.parts.member
        more, policy = _within_rounding(process, classes.looping & open_[process.owner] & (gain >= -nearness * noise))
        found, toward_root = more if found is None else _joined(found, more), np.maximum(toward_root, policy)
        if found.parts.member[near].all():
            break
    assert found is not None
    if found.parts.member.any() and process.exact_row is not None:
        with suppress(NotRational):
            found = _in_rationals(process, found, toward_root)
    return found if found.parts.member.any() else None
