"""What one call may spend. Long work calls `checkpoint` often, and `reserve` before it allocates."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from threading import Event

from dp_solver.model.refusal import Problem, Refusal, refuse

MAX_TRANSITIONS = 10**9
# Below this, asking the system how much memory is free costs more than the allocation.
_NEGLIGIBLE_BYTES = 2**24
# A run that is stopped by its time limit gets this long to bound its last iterate.
SECONDS_FOR_LAST_PROOF = 0.7


class Cancelled(Exception):
    """The caller no longer wants the answer."""


class OutOfTime(Refusal):
    """The time limit passed. Code that holds an iterate catches this and returns the iterate."""


@dataclass(frozen=True)
class Budget:
    deadline: float = math.inf
    cancelled: Event | None = None
    on_progress: Callable[[str], None] | None = None
    # Told the bytes that the call will hold at its peak. It may wait, or raise a refusal.
    on_reserve: Callable[[int], None] | None = None


_UNLIMITED = Budget()
_current = ContextVar("budget", default=_UNLIMITED)


@contextmanager
def spending(budget: Budget) -> Iterator[None]:
    """Run the block under this budget."""
    token = _current.set(budget)
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def within(seconds: float | None) -> Iterator[None]:
    """Bring the deadline forward to `seconds` from now. It is never put back."""
    budget = _current.get()
    deadline = budget.deadline if seconds is None else min(budget.deadline, time.monotonic() + seconds)
    with spending(replace(budget, deadline=deadline)):
        yield


@contextmanager
def grace(seconds: float) -> Iterator[None]:
    """Allow `seconds` past the deadline, to bound and report the last iterate."""
    budget = _current.get()
    with spending(replace(budget, deadline=budget.deadline + seconds)):
        yield


def is_interruptible() -> bool:
    budget = _current.get()
    return budget.cancelled is not None or budget.deadline < math.inf


def checkpoint() -> None:
    """Raise if the call was cancelled or its time is up."""
    budget = _current.get()
    if budget.cancelled is not None and budget.cancelled.is_set():
        raise Cancelled
    if time.monotonic() > budget.deadline:
        what = "The time ran out before there was any iterate."
        mend = "Raise time_limit, as far as a server allows, or make the model smaller."
        raise OutOfTime("time_limit", [Problem("time_limit", what, mend)])


def progress(message: str) -> None:
    """Tell whoever is watching what the call is doing. The watcher decides how often to show it."""
    if (on_progress := _current.get().on_progress) is not None:
        on_progress(message)


def solve_bytes(n_states: int, n_choices: int, n_transitions: int) -> int:
    """About the peak memory of holding a model of this size and solving it."""
    return 100 * n_states + 24 * n_choices + 22 * n_transitions


def reserve(n_bytes: int, where: str = "mdp") -> None:
    """Refuse work whose peak of `n_bytes` would not fit in memory."""
    if (on_reserve := _current.get().on_reserve) is not None:
        on_reserve(n_bytes)
    elif n_bytes > _NEGLIGIBLE_BYTES and n_bytes > (usable := usable_memory()):
        what = f"It needs about {n_bytes / 1e9:.1f} GB of memory, and {usable / 1e9:.1f} GB can be had."
        raise refuse("model_too_large", where, what, "Use fewer states, actions or outcomes, or a larger machine.")


def reserve_model(n_states: int, n_choices: int, n_transitions: int, where: str = "mdp") -> None:
    """Refuse a model of this size, before it is built, if it passes the limit on transitions or memory."""
    if n_transitions > MAX_TRANSITIONS:
        what = f"It has more than the limit of {MAX_TRANSITIONS:,} transitions."
        raise refuse("model_too_large", where, what, "Use fewer states, actions or outcomes.")
    reserve(solve_bytes(n_states, n_choices, n_transitions), where)


def usable_memory() -> int:
    """Bytes that this process holds or could get, under the machine's and its own limits."""
    import psutil

    process = psutil.Process()
    held = process.memory_info()
    usable = int(psutil.virtual_memory().available + held.rss)
    if hasattr(psutil, "RLIMIT_AS") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        usable = min(usable, int(cap - held.vms + held.rss))
    return usable
