"""The `table` form, Gymnasium's env.P, and its lazy twin in Python: a function of the state and action."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from dp_solver.forms.draft import Reading
from dp_solver.forms.listing import assemble
from dp_solver.forms.scalars import Name, is_list
from dp_solver.forms.transitions import list_rows
from dp_solver.forms.validation import validate
from dp_solver.model.mdp import MDP
from dp_solver.model.refusal import refuse
from dp_solver.model.text import quote


def _fields(reading: Reading) -> Sequence[str]:
    fields = reading.document.fields
    if fields is None:
        return "prob", "next", "reward", "done"
    if len(set(fields)) < len(fields) or "next" not in fields:
        what = 'It must name "next", and nothing twice.'
        raise refuse(
            "invalid_model", "fields", what, 'Give the order of each tuple, such as ["next", "reward", "prob"].'
        )
    return fields


def _items(level: Any, of: str, *state: Any) -> Iterable[tuple[Any, Any]]:
    if is_list(level):
        return enumerate(level)
    if isinstance(level, Mapping) and len(set(map(str, level))) == len(level):
        return level.items()
    where = "table" + "".join(f", state {quote(name)}" for name in state)
    if isinstance(level, Mapping):
        raise refuse("invalid_model", where, f"It names one {of} both as a number and as a string.", "Merge the two.")
    raise refuse(
        "invalid_model", where, f"It is {quote(level)}.", f"Give an object or a list, with an entry for each {of}."
    )


def _rows(fields: Sequence[str], choices: Iterable[tuple[Any, Any, Any]]) -> Iterator[dict[str, Any]]:
    keys, lengths = ("state", "action", *fields), (len(fields), len(fields) - (fields[-1] == "done"))
    for state, action, outcomes in choices:
        for outcome in outcomes if is_list(outcomes) else [outcomes]:
            if not is_list(outcome) or len(outcome) not in lengths:
                mend = f'Give a list of [{", ".join(fields)}], or name another order in "fields".'
                where = f"state {quote(state)}, action {quote(action)}"
                raise refuse("invalid_model", where, f"It has {quote(outcomes)}.", mend)
            yield dict(zip(keys, (state, action, *outcome), strict=False))


def read_table(reading: Reading, table: Any) -> MDP:
    by_state = list(_items(table, "state"))
    choices = ((state, *choice) for state, by_action in by_state for choice in _items(by_action, "action", state))
    listing = list_rows(reading, _rows(_fields(reading), choices), "table")
    states = validate(list[Name], [state for state, _ in by_state], "invalid_model", "table", prefix=True)
    return assemble(reading, listing, "table", states)


def read_function(reading: Reading, transitions: Callable[[Any, Any], Any], states: Any, actions: Any) -> MDP:
    """`states` and `actions` are the caller's own objects. No outcomes, or None, means an illegal action."""
    document, fields = reading.document, _fields(reading)
    if document.states is None or document.actions is None:
        what = "A function cannot say which states and actions there are."
        raise refuse("invalid_model", "transitions", what, 'Give "states" and "actions" as lists.')
    terminal = document.terminal_values
    choices = (
        (state, action, list(transitions(state, action) or ()))
        for state, name in zip(states, document.states, strict=True)
        if name not in terminal
        for action in actions
    )
    return assemble(reading, list_rows(reading, _rows(fields, choices), "function"), "transitions")
