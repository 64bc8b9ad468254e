"""Try each known mistake on a claim that did not pass.

A mistake is a function of a `Case` that yields words for each way in which it reproduces the claim, to follow
"Consistent with". Its name is its code. To add one, write it and list it here.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from dp_solver.claims.check import Check
from dp_solver.claims.claim import Kind, Stated
from dp_solver.claims.reference import Reference
from dp_solver.diagnoses import backups, boards, endings, learning, scoring, stopping
from dp_solver.diagnoses.case import Case
from dp_solver.model.budget import Cancelled, checkpoint, progress, within

Mistake = Callable[[Case], Iterator[str]]

# Only these can explain sampled returns.
_OF_RETURNS = (scoring.undiscounted_return, scoring.time_limit, scoring.exploration, scoring.on_policy_target)
# The cheapest come first, since a large model may not have time for all.
MISTAKES: tuple[Mistake, ...] = (
    stopping.rounded,
    learning.never_terminates,
    learning.unvisited_states,
    boards.transposed,
    boards.action_order,
    stopping.update_order,
    backups.sign_flipped,
    backups.min_for_max,
    backups.mean_for_max,
    backups.wrong_gamma,
    stopping.stopped_early,
    boards.wrong_slip,
    endings.done_ignored,
    endings.terminal_reward_twice,
    endings.reward_timing,
    backups.duplicates_overwritten,
    *_OF_RETURNS,
)

# A table is the best evidence. Once one is explained, what follows from it needs no explanation of its own.
_BY_EVIDENCE: tuple[Kind, ...] = ("q_values", "values", "start_value", "policy", "sweeps", "iterations", "returns")
_LARGE_TRANSITIONS = 200_000


@dataclass(frozen=True)
class Diagnosis:
    code: str
    message: str


def _cases(reference: Reference, stated: Stated, checks: list[Check]) -> Iterator[Case]:
    failed = {check.claim for check in checks if check.verdict != "pass" and check.checked}
    return (Case(reference, stated, kind) for kind in _BY_EVIDENCE if kind in failed)


def _try(mistake: Mistake, case: Case) -> str | None:
    progress(f"trying {mistake.__name__}")
    checkpoint()
    applies = case.is_explicable or mistake is learning.never_terminates
    return next(mistake(case), None) if applies else None


def diagnose(reference: Reference, stated: Stated, checks: list[Check]) -> tuple[list[Diagnosis], list[str]]:
    """What reproduces the claim, and the codes that could not be tried."""
    found, untried = dict[str, str](), dict[str, None]()
    # Each mistake is some solves. On a large model they get a few times what the reference took, and no more.
    is_large = reference.mdp.process.n_transitions > _LARGE_TRANSITIONS
    with within(max(3.0, 5 * reference.answer.seconds) if is_large else None), np.errstate(all="ignore"):
        for case in _cases(reference, stated, checks):
            if found and case.kind != "returns":
                continue
            for mistake in _OF_RETURNS if case.kind == "returns" else MISTAKES:
                try:
                    if words := _try(mistake, case):
                        found.setdefault(mistake.__name__, f"Consistent with {words}.")
                except Cancelled:
                    raise
                # Mostly the time limit. Whatever it is, the verdict stands, and a class must still be graded.
                except Exception:
                    untried[mistake.__name__] = None
    return [Diagnosis(*item) for item in found.items()], list(untried)
