"""Brute force in fractions over every deterministic policy. It shares no code with the product.

A model is {state: {action: [(prob, next, reward), ...]}}. A state with no actions is terminal.
"""

import math
from fractions import Fraction
from itertools import product

import numpy as np


def random_model(rng, rewards, most_states=5):
    count = rng.randint(1, most_states)
    model = {state: {} for state in range(count + (rng.random() < 0.8))}
    for state in range(count):
        for action in range(rng.randint(1, 3)):
            cuts = sorted(rng.sample(range(1, whole := rng.choice([3, 4, 10, 1000])), rng.choice([0, 0, 1, 2])))
            probs = [Fraction(high - low, whole) for low, high in zip([0, *cuts], [*cuts, whole], strict=True)]
            shared = rewards() if rng.random() < 0.6 else None
            model[state][action] = [
                (p, rng.randrange(len(model)), rewards() if shared is None else shared) for p in probs
            ]
    return model


def document(model, **settings):
    rows = [
        {"state": state, "action": action, "next": successor, "prob": float(prob), "reward": float(reward)}
        for state, actions in model.items()
        for action, outcomes in actions.items()
        for prob, successor, reward in outcomes
    ]
    return {"transitions": rows, "states": list(model), "terminal": [s for s in model if not model[s]], **settings}


def solve_linear(matrix, right):
    rows = [[*row, value] for row, value in zip(matrix, right, strict=True)]
    for i in range(len(rows)):
        pivot = next(k for k in range(i, len(rows)) if rows[k][i])
        rows[i], rows[pivot] = rows[pivot], rows[i]
        rows[i] = [entry / rows[i][i] for entry in rows[i]]
        for k in range(len(rows)):
            if k != i and rows[k][i]:
                rows[k] = [a - rows[k][i] * b for a, b in zip(rows[k], rows[i], strict=True)]
    return [row[-1] for row in rows]


def chain_of(model, policy):
    """`policy` gives each state an action, or {action: chance}."""
    P, r = [[Fraction(0)] * len(model) for _ in model], [Fraction(0)] * len(model)
    for state, actions in model.items():
        if not actions:
            P[state][state] = Fraction(1)
            continue
        for action, chance in (policy[state] if isinstance(policy[state], dict) else {policy[state]: 1}).items():
            for prob, successor, reward in actions[action]:
                P[state][successor] += chance * prob
                r[state] += chance * prob * reward
    return P, r


def _values(P, r, gamma, states):
    matrix = [[(s == t) - gamma * P[s][t] for t in states] for s in states]
    solution = dict(zip(states, solve_linear(matrix, [r[s] for s in states]), strict=True))
    return [solution.get(state, Fraction(0)) for state in range(len(P))]


def _recurrent_classes(P, r):
    """What each state reaches, and each closed class with its gain."""
    reach = [{s} | {t for t, prob in enumerate(row) if prob} for s, row in enumerate(P)]
    for _ in P:
        reach = [set().union(*(reach[t] for t in reached)) for reached in reach]
    gains = {}
    for members in {tuple(sorted(reach[s])) for s in range(len(P)) if all(s in reach[t] for t in reach[s])}:
        balance = [[P[s][t] - (s == t) for s in members] for t in members[1:]]
        shares = solve_linear([[Fraction(1)] * len(members), *balance], [Fraction(1)] + [0] * len(balance))
        gains[members] = sum(share * r[s] for share, s in zip(shares, members, strict=True))
    return reach, gains


def discounted(model, policy, gamma):
    return _values(*chain_of(model, policy), gamma, list(model))


def total(model, policy):
    """A fraction, an infinity, or NaN where the sum has no limit that can be claimed."""
    P, r = chain_of(model, policy)
    reach, gains = _recurrent_classes(P, r)
    drift = {
        members: math.copysign(math.inf, gain) if gain else math.nan
        for members, gain in gains.items()
        if any(r[s] for s in members)
    }
    fates = [sum(fate for members, fate in drift.items() if members[0] in reach[s]) for s in model]
    passing = [s for s in model if fates[s] == 0 and not any(s in members for members in gains)]
    return [fate or value for fate, value in zip(fates, _values(P, r, 1, passing), strict=True)]


def swing(model, policy):
    """The least and the most that each state's expected running total comes to in the long run, in doubles."""
    P, r = (np.array(part, float) for part in chain_of(model, policy))
    sums, power = r, P
    for _ in range(24):
        sums, power = sums + power @ sums, power @ power
        power /= power.sum(axis=1, keepdims=True)
    # Any period of so small a chain divides 60.
    later = [sums := r + P @ sums for _ in range(60)]
    return np.min(later, axis=0), np.max(later, axis=0)


def gain(model, policy):
    P, r = chain_of(model, policy)
    settled = {s: gain for members, gain in _recurrent_classes(P, r)[1].items() for s in members}
    inflow = [sum(prob * settled.get(t, 0) for t, prob in enumerate(row)) for row in P]
    values = _values(P, inflow, 1, [s for s in model if s not in settled])
    return [settled.get(state, value) for state, value in enumerate(values)]


def policies(model):
    return product(*(actions or [None] for actions in model.values()))


def within_horizon(model, gamma, horizon, stages=None):
    """The optimum, or with `stages` the value of those policies."""
    values = [Fraction(0)] * len(model)
    for stage in reversed(range(horizon)):
        q = [
            {a: sum(p * (r + gamma * values[t]) for p, t, r in outcomes) for a, outcomes in actions.items()}
            for actions in model.values()
        ]
        values = [0 if not row else row[stages[stage][s]] if stages else max(row.values()) for s, row in enumerate(q)]
    return values
