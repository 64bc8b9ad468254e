"""Parts of a solve result: the reported states' entries, stages, the trace and the grid as text."""

import math
from itertools import compress

import numpy as np

from dp_solver.answers.answer import Answer
from dp_solver.answers.layout import Layout, arrow_of
from dp_solver.answers.tables import find_name
from dp_solver.claims.check import Value, as_value
from dp_solver.model.arrays import Floats, Ints
from dp_solver.model.mdp import MDP
from dp_solver.model.names import unknown_state
from dp_solver.model.refusal import refuse_any
from dp_solver.model.text import caption, shorten
from dp_solver.proof.rational import Rational, as_rational
from dp_solver.tools.results import Decision, Exact, GridView, Stage, TraceStep

_DEFAULT_STATES = 200
_MOST_STAGE_ENTRIES = 4_000
_LISTED_STAGES = 12
# Consecutive states are named together, which pays from about here.
_FEWEST_IN_A_RUN = 64
_MOST_TRACE_STEPS = 1_000
_MOST_GRID_SIDE = 40


def select_states(mdp: MDP, wanted: list[str] | str | None) -> list[int]:
    if wanted is not None and wanted != "all":
        found = {name: find_name(mdp.states, name) for name in ([wanted] if isinstance(wanted, str) else wanted)}
        unknown = (name for name, state in found.items() if state is None)
        refuse_any("invalid_argument", (unknown_state(mdp.states, name, "states") for name in unknown))
        return list(dict.fromkeys(state for state in found.values() if state is not None))
    count = mdp.n_states if wanted else min(mdp.n_states, _DEFAULT_STATES)
    return list(dict.fromkeys([*list(mdp.start)[:count], *range(count)]))[:count]


class View:
    """An answer at the reported states."""

    def __init__(self, found: Answer, states: list[int] | range) -> None:
        self._found, self._mdp, self._states = found, found.mdp, np.array(states, np.int32)
        names = found.mdp.states
        is_run = len(states) > _FEWEST_IN_A_RUN and bool((np.diff(self._states) == 1).all())
        self.names = names.between(states[0], states[-1] + 1) if is_run else [names[state] for state in states]

    def numbers(self, values: Floats) -> dict[str, Value]:
        return dict(zip(self.names, map(as_value, values[self._states].tolist()), strict=True))

    def values(self) -> dict[str, Value]:
        return self.numbers(self._found.values)

    def _decisions(self, choices: Ints) -> dict[str, Decision]:
        mdp, acts = self._mdp, choices >= 0
        places = choices[acts] - mdp.table.first[self._states[acts]]
        actions = places if mdp.choice_action is None else mdp.choice_action[choices[acts]]
        return dict(
            zip(compress(self.names, acts.tolist()), map(mdp.actions.__getitem__, actions.tolist()), strict=True)
        )

    def _legal(self) -> dict[str, dict[str, int]]:
        return dict(zip(self.names, map(self._mdp.choices_at, self._states.tolist()), strict=True))

    def policy(self) -> dict[str, Decision]:
        policy = self._found.policy
        decisions = self._decisions(policy.choices[self._states])
        if (weights := policy.weights) is not None:
            for name, row in self._legal().items():
                chances = {action: float(weights[choice]) for action, choice in row.items() if weights[choice]}
                if len(chances) > 1:
                    decisions[name] = chances
        return decisions

    def _by_action(self) -> tuple[dict[str, list[str]], Ints]:
        legal = self._legal()
        choices = np.array([choice for row in legal.values() for choice in row.values()], np.int32)
        return {name: list(row) for name, row in legal.items() if row}, choices

    def q_values(self) -> dict[str, dict[str, Value]]:
        actions, choices = self._by_action()
        q = map(as_value, self._found.q_of(choices).tolist())
        return {name: {action: next(q) for action in row} for name, row in actions.items()}

    def optimal_actions(self) -> dict[str, list[str]]:
        actions, choices = self._by_action()
        found = self._found
        # A finished textbook run is only near the truth, and its last digits would split true ties.
        finished = found.status == "converged" and found.solution.stopped_by != "sweeps"
        best = iter((found.proven if finished else found).best_among(choices).tolist())
        return {name: [action for action in row if next(best)] for name, row in actions.items()}

    def stages(self, table: Ints) -> tuple[list[Stage], bool]:
        """The later decisions, and whether some are left out. In a long horizon, equal ones are listed once."""
        rows, horizon = table[:, self._states], self._mdp.horizon or 0
        begins = list(range(1, len(rows)))
        if horizon > _LISTED_STAGES and begins:
            begins = [1, *(np.flatnonzero((rows[2:] != rows[1:-1]).any(axis=1)) + 2).tolist()]
        shown = begins[: max(1, _MOST_STAGE_ENTRIES // max(len(self._states), 1))]
        stages = []
        for begin, end in zip(shown, [*begins[1:], len(rows)], strict=False):
            choices = np.where(rows[begin] < 0, -1, self._mdp.table.first[self._states] + rows[begin]).astype(np.int32)
            stages.append(Stage(stage=begin, policy=self._decisions(choices)))
            if end > begin + 1:
                stages[-1].through = end - 1
        return stages, len(shown) < len(begins) or len(rows) < horizon

    def exact(self) -> Exact:
        mdp, found = self._mdp, self._found
        values: list[Rational] = found.solution.exact_values or []

        def own(state: int) -> object:
            if values[state] is None:
                return as_value(found.values[state])
            worth = 0.0 if mdp.terminal_values is None else mdp.terminal_values[state]
            return mdp.sign * values[state] + as_rational(mdp.reader(worth))

        start = None
        if math.isfinite(found.start_value):
            weights = {state: as_rational(mdp.reader(prob)) for state, prob in mdp.start.items()}
            start = str(sum(weight * own(state) for state, weight in weights.items()) / sum(weights.values()))
        shown = (None if value is None else str(value) for value in map(own, self._states.tolist()))
        return Exact(start_value=start, values=dict(zip(self.names, shown, strict=True)))


def trace_of(found: Answer) -> list[TraceStep]:
    """A long trace is thinned evenly. A step's error is its distance from the final, or true, start value."""
    steps, true = found.solution.tally.trace, found.proven.start_value
    kept = np.unique(np.linspace(0, len(steps) - 1, min(len(steps), _MOST_TRACE_STEPS)).round().astype(int)).tolist()
    return [
        TraceStep(
            sweep=step.sweeps,
            change=as_value(step.change),
            start_value=as_value(step.start_value),
            error=as_value(abs(step.start_value - true)),
        )
        for step in (steps[place] for place in kept)
    ]


def drawn_actions(found: Answer) -> Ints:
    """With -1 too where `done` is the only way in, as at Gymnasium's goals and holes: nothing is ever chosen there."""
    mdp, actions = found.mdp, found.mdp.actions_of(found.policy.choices)
    if mdp.table.given_successor is not None:
        is_end = np.zeros(mdp.n_states + 1, np.bool_)
        is_end[mdp.table.given_successor] = True
        is_end[mdp.table.successor], is_end[list(mdp.start)] = False, False
        actions[is_end[:-1]] = -1
    return actions


def action_mark(mdp: MDP, action: int) -> str:
    return "*" if action < 0 else arrow_of(mdp, action) or caption(mdp.actions[action], 8)


def value_format(scale: float) -> str:
    return ".2f" if 1 <= scale < 1e5 else ".3f" if 0.1 <= scale < 1 else ".3g"


def grid_view(found: Answer, layout: Layout) -> tuple[GridView, bool]:
    """# is a wall and * a terminal state. A large board is cut to its top left corner, and the flag says so."""
    board, mdp = layout.state_at[:_MOST_GRID_SIDE, :_MOST_GRID_SIDE].tolist(), found.mdp
    actions, style = drawn_actions(found), value_format(found.scale)
    weights = found.policy.weights

    def mark(state: int) -> str:
        if weights is None or actions[state] < 0:
            return action_mark(mdp, actions[state])
        taken = [choice for choice in mdp.choices_at(state).values() if weights[choice]]
        return shorten("".join(action_mark(mdp, action) for action in mdp.action_of_choice[taken]), 8)

    def aligned(cells: list[list[str]]) -> list[str]:
        width = max(len(cell) for row in cells for cell in row)
        return [" ".join(cell.rjust(width) for cell in row) for row in cells]

    values = aligned([["#" if state < 0 else format(found.values[state], style) for state in row] for row in board])
    policy = aligned([["#" if state < 0 else mark(state) for state in row] for row in board])
    return GridView(values=values, policy=policy), max(layout.state_at.shape) > _MOST_GRID_SIDE
