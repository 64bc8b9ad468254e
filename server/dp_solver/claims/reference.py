"""The true answer that claims are held to, with what has been worked out from it. One serves a whole class."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from dp_solver.answers.answer import Answer
from dp_solver.answers.policy import Policy
from dp_solver.answers.question import Question
from dp_solver.answers.solving import answer
from dp_solver.answers.tuned import Effort
from dp_solver.claims.claim import Standard, Stated
from dp_solver.claims.numbers import Ruler
from dp_solver.engine.run import SMALL_TRANSITIONS
from dp_solver.model.arrays import Bools, largest_finite
from dp_solver.model.graph import reachable
from dp_solver.model.mdp import MDP
from dp_solver.model.transforms import block_of

T = TypeVar("T")

# States times remembered results. Past it, results are worked out afresh each time.
_MOST_REMEMBERED = 20_000_000


@dataclass(eq=False)
class Reference:
    answer: Answer
    standard: Standard
    _remembered: dict[Hashable, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, mdp: MDP, question: Question, standard: Standard) -> "Reference":
        return cls(answer(mdp, question, Effort(sharp=mdp.process.n_transitions <= 10 * SMALL_TRANSITIONS)), standard)

    @property
    def mdp(self) -> MDP:
        return self.answer.mdp

    @property
    def question(self) -> Question:
        return self.answer.question

    @cached_property
    def ruler(self) -> Ruler:
        return Ruler(self.standard, self.answer.scale)

    @cached_property
    def margin_at_start(self) -> float:
        """What a learner's policy may lose."""
        optimum = self.answer.proven
        return self.standard.margin * (largest_finite(np.array([optimum.start_value])) or optimum.scale)

    @cached_property
    def tightened(self) -> "Reference":
        """With as small a bound as can be had."""
        effort = Effort(tolerance=max(4e-16 * self.answer.scale, 1e-300))
        tight = answer(self.mdp, replace(self.question, algorithm=None), effort)
        return Reference(tight, self.standard) if tight.noise < self.answer.noise else self

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key in self._remembered:
            known: T = self._remembered[key]
            return known
        value = compute()
        if (len(self._remembered) + 1) * (self.mdp.process.n_transitions + 100) <= _MOST_REMEMBERED:
            self._remembered[key] = value
        return value

    def reached_by(self, policy: Policy) -> Bools:
        """The named states that this policy, exploring as the question does, can reach from the start."""
        process = self.mdp.process
        # A policy may leave out a state that has only one action.
        forced = (np.diff(process.first) == 1)[process.owner]
        taken = (policy.chances(process, self.question.exploration) > 0) | forced
        return reachable(process, list(self.mdp.start), taken)[: self.mdp.n_states]

    def scope_of(self, stated: Stated) -> tuple[Bools, Bools]:
        """The states that a table must cover, and those where it is judged if it has an entry."""
        scope, policy = self.standard.scope, stated.policy or self.answer.policy
        counts = self.reached_by(policy) if scope == "reachable" else np.ones(self.mdp.n_states, np.bool_)
        return counts & ~self.is_idle & (scope != "given"), counts

    def following(self, policy: Policy) -> "Reference":
        """With this optimal policy in place of the solver's own choice among ties, which fills its gaps."""
        own, gaps = self.answer.policy, policy.missing(self.mdp.process)
        weights = policy.weights
        if weights is not None:
            weights = np.where(gaps[self.mdp.process.owner], own.chances(self.mdp.process), weights)
        filled = Policy(np.where(gaps, own.choices, policy.choices), weights)
        return Reference(replace(self.answer, policy=filled), self.standard)

    @cached_property
    def is_idle(self) -> Bools:
        """States that are terminal in effect: every action stays put or ends, for nothing. Gymnasium's holes are so."""
        process, n = self.mdp.process, self.mdp.n_states
        unpaid = np.ones(process.n_states, np.bool_)
        unpaid[process.owner[process.reward != 0]] = False
        candidates = np.flatnonzero(unpaid[:n]).astype(np.int32)
        block, idle = block_of(process, candidates), unpaid[:n]
        source = candidates[block.source]
        idle[source[(block.successor != source) & (block.successor < n)]] = False
        return idle
