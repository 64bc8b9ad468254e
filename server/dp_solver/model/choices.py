"""Checks on arrays that come straight from a program, and on a start given by name."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dp_solver.model.arrays import Ints
from dp_solver.model.budget import reserve_model
from dp_solver.model.names import Names, NumberedNames, choice_namer, unknown_state
from dp_solver.model.refusal import MOST_PROBLEMS, Problem, refuse, refuse_any
from dp_solver.model.rules import check_state_count
from dp_solver.model.table import ROW_SUM_TOLERANCE, Table, tabulate
from dp_solver.model.text import quote


def are_offsets(starts: NDArray[Any], end: int) -> bool:
    """Whether these are integers that rise from 0 to `end`, and mark off at least one range."""
    is_list = starts.ndim == 1 and starts.size > 1 and starts.dtype.kind in "iu"
    return bool(is_list and starts[0] == 0 and starts[-1] == end and (starts[1:] >= starts[:-1]).all())


def narrowed(successor: NDArray[Any]) -> Ints:
    """A copy in 32 bits. An index that is out of range stays so, and does not wrap into it."""
    return (successor if successor.itemsize <= 4 else successor.astype(np.int64).clip(-1, 2**31 - 1)).astype(np.int32)


def read_choices(first: Any, P: Any, reward: Any) -> Table:
    from scipy import sparse

    try:
        first, reward = np.asarray(first), np.asarray(reward)
        check_state_count(first.size - 1, "first")
        P = sparse.csr_array(P)
    except (TypeError, ValueError) as error:
        what = f"They are not arrays of numbers ({error})."
        raise refuse("invalid_model", "first, P, reward", what, "Give two vectors and a matrix.") from error
    if reward.ndim != 1 or reward.dtype.kind not in "iuf" or P.dtype.kind not in "iuf":
        raise refuse("invalid_model", "P, reward", "They must hold real numbers.", "Give one reward for each row of P.")
    if not are_offsets(first, len(reward)):
        what = f"It must be integers that rise from 0 to the number of rewards, {len(reward)}."
        raise refuse("invalid_model", "first", what, "State s owns the choices first[s]:first[s + 1].")
    if P.shape != (shape := (len(reward), len(first) - 1)):
        mend = "Give a row for each choice and a column for each state."
        raise refuse("invalid_model", "P", f"Its shape is {P.shape}, not {shape}.", mend)
    if (P.indptr[1:] < P.indptr[:-1]).any():
        raise refuse("invalid_model", "P", "Its indptr does not rise.", "Give a valid CSR matrix.")
    reserve_model(shape[1], shape[0], P.nnz)
    indices = first.astype(np.int32), P.indptr.astype(np.int32), narrowed(P.indices[: P.nnz])
    where = choice_namer(indices[0], NumberedNames(range(shape[1])), NumberedNames(range(shape[0])), None)
    return tabulate(*indices, P.data[: P.nnz].astype(np.float64), reward=reward.astype(np.float64), where=where)


def read_start(start: Any, states: Names) -> dict[int, float]:
    """A state's name, or probabilities by name, as probabilities by state number."""
    given = start if isinstance(start, Mapping) else {start: 1.0}
    problems: list[Problem] = []
    probs: dict[int, float] = {}
    for name, prob in given.items():
        if (state := states.find(str(name))) is None:
            if len(problems) <= MOST_PROBLEMS:
                problems.append(unknown_state(states, name, "start"))
        elif isinstance(prob, bool) or not isinstance(prob, Real) or not 0 <= float(prob) < math.inf:
            what = f"The probability of {quote(name)} is {quote(prob)}."
            problems.append(Problem("start", what, "Give a number from 0 to 1."))
        elif float(prob) > 0:
            probs[state] = probs.get(state, 0.0) + float(prob)
    refuse_any("invalid_model", problems)
    if abs((total := sum(probs.values())) - 1) > ROW_SUM_TOLERANCE:
        raise refuse("invalid_model", "start", f"Its probabilities sum to {total:.9g}, not 1.", "Make them sum to 1.")
    return probs
