"""Flags for totals that are infinite or undefined, with the loop that shows why."""

import math

import numpy as np

from dp_solver.answers.policy import Policy
from dp_solver.model.arrays import Bools
from dp_solver.model.budget import grace
from dp_solver.model.end_components import end_components
from dp_solver.model.graph import reachable, staying_within
from dp_solver.model.mdp import MDP
from dp_solver.model.process import Process
from dp_solver.model.rules import Flag
from dp_solver.model.text import counted, first_few, quote
from dp_solver.proof.classes import Classes

_WAYS_OUT = 'Give a horizon, a gamma below 1, or "criterion": "average".'
_MOST_NAMED = 5


def _loop(process: Process, allowed: Bools, origin: int) -> list[int]:
    """The first choices of one end component among those allowed that `origin` can reach."""
    parts = end_components(process, allowed & reachable(process, [origin])[process.owner])
    inner = np.flatnonzero(parts.inner)
    labels = parts.label[process.owner[inner]]
    choices: list[int] = inner[labels == labels[:1]][: _MOST_NAMED + 1].tolist()
    return choices


def loop_findings(mdp: MDP, classes: Classes, policy: Policy | None) -> list[Flag]:
    """`classes` are those of the model, or of its chain under `policy`."""
    if classes.finite.all():
        return []
    collapsed, flags = classes.collapsed, []
    doomed = np.zeros(collapsed.process.n_states, np.bool_)
    doomed[collapsed.group] = classes.unbounded == -np.inf
    losing = staying_within(collapsed.process, doomed)

    def name(choice: int) -> str:
        if policy is None:
            return mdp.name_choice(choice)
        state = int(classes.process.owner[choice])
        return mdp.name_choice(policy.choices[state]) if policy.weights is None else f"state {quote(mdp.states[state])}"

    def shown(allowed: Bools, origin: int) -> str:
        loop = _loop(collapsed.process, allowed, int(collapsed.group[origin]))
        return first_few([name(int(collapsed.source[choice])) for choice in loop], _MOST_NAMED, "; ")

    for value in (np.inf, -np.inf, np.nan):
        states = np.flatnonzero(np.isnan(classes.unbounded) if np.isnan(value) else classes.unbounded == value)
        if not len(states):
            continue
        origin = next((state for state in mdp.start if state in states), int(states[0]))
        place = quote(mdp.states[origin])
        if len(states) > 1:
            place += f" and {counted(len(states) - 1, 'more state')}"
        if value > 0:
            why = f"the loop ({shown(classes.gaining, origin)}) can be followed for ever"
        elif value < 0:
            why = f"the loop ({shown(losing, origin)}) or another like it cannot surely be escaped"
        elif loop := shown(classes.unsettled, origin):
            why = f"the loop ({loop}) gains and loses in balance, so its running total need not settle"
        else:
            other = shown(losing, origin) or "one that cannot be escaped"
            why = f"chance decides between the loop ({shown(classes.gaining, origin)}) and an opposite one ({other})"
        if np.isnan(value):
            flags.append(Flag("undefined_total", f"No total is claimed at {place}: {why}."))
        else:
            flags.append(Flag("unbounded", f"The total is {mdp.sign * value} at {place}: {why}."))
    return flags


def loop_flags(mdp: MDP, classes: Classes | None, policy: Policy | None) -> list[Flag]:
    """The findings, each with what can be done about it."""
    with grace(math.inf):
        findings = [] if classes is None else loop_findings(mdp, classes, policy)
    return [Flag(flag.code, f"{flag.message} {_WAYS_OUT}") for flag in findings]
