"""Policy iteration: improve the policy, then solve for its values, no more exactly than the round deserves."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from dp_solver.engine.backup import myopic, sweep
from dp_solver.engine.evaluation import Evaluator
from dp_solver.engine.proper import ending_policy, make_ending
from dp_solver.engine.run import NOISE, SMALL_TRANSITIONS, Run, Watch
from dp_solver.model.budget import OutOfTime
from dp_solver.model.process import Process
from dp_solver.model.transforms import renumber


def _first_policy(run: Run) -> None:
    process = run.process
    if run.residual < np.inf:
        run.policy = np.full(process.n_states, -1, np.int32)
        sweep(process, run.values, np.empty(process.n_states), run.policy)
    else:
        run.policy = myopic(process)[1] if process.gamma < 1 else ending_policy(process)


def _improves_in_place(process: Process) -> bool:
    """In place, a change runs down a whole chain of states in one round. Wide models gain more from threads."""
    return process.n_transitions <= max(20 * process.n_states, SMALL_TRANSITIONS)


def policy_iteration(run: Run, most_rounds: float = np.inf) -> Iterator[None]:
    process = run.process
    run.tally.using("policy_iteration")
    if run.policy is None:
        _first_policy(run)
    assert run.policy is not None
    evaluator, watch, previous = Evaluator(run, process), Watch(), None
    in_place, small = _improves_in_place(process), process.n_transitions <= SMALL_TRANSITIONS
    spare = run.values if in_place else np.empty(process.n_states)
    reduction, backward = run.forcing, True
    for rounds in count(1):
        if process.gamma == 1 and run.may_loop:
            make_ending(process, run.policy, previous)
            previous = run.policy.copy()
        evaluator.evaluate(run.policy, reduction)
        change = sweep(process, run.values, run.values if in_place else spare, run.policy, backward and in_place)
        if not in_place:
            run.values, spare = spare, run.values
        backward = not backward
        run.tally.iterations += 1
        run.residual = change.size
        run.note(1, change.size)

        at_noise = change.size <= 1000 * NOISE * change.largest
        # A small model goes on to a stable policy: it costs nothing, and the values come out exact to rounding.
        if change.size <= run.goal(change.largest) and (not small or change.switched == 0 or at_noise):
            yield
        patience = 2 if at_noise else 8 if change.switched == 0 else 100 + process.n_states
        if watch.stalled(change.size, 1, patience) or rounds >= most_rounds:
            return
        finish = 0.2 * run.goal(change.largest) / max(change.size, 1e-300)
        reduction = min(run.forcing, max(finish, 1e-10 if change.switched == 0 else run.forcing))


def reordered_policy_iteration(run: Run, most_rounds: float = np.inf) -> Iterator[None]:
    """On a copy whose states are in the order of the run's flow, if it has one. Sweeps and factors both gain by it."""
    if run.flow is None or run.process.n_transitions <= SMALL_TRANSITIONS:
        yield from policy_iteration(run, most_rounds)
        return
    order, first, traced = run.flow.members, run.process.first, run.traced
    process, position = renumber(run.process, order)
    shift = process.first[:-1] - first[order]
    policy = None if run.policy is None else np.where(run.policy[order] < 0, np.int32(-1), run.policy[order] + shift)
    inner = replace(run, process=process, values=run.values[order], policy=policy)
    inner.traced = traced and (lambda values: traced(values[position]))

    def copy_back() -> None:
        run.values, run.residual = inner.values[position], inner.residual

    try:
        for _ in policy_iteration(inner, most_rounds):
            copy_back()
            yield
            inner.target = run.target
    except OutOfTime:
        copy_back()
        raise
    copy_back()
