"""BiCGSTAB on (I − γP)x = r, preconditioned by a modified incomplete LU that changes only the diagonal.

With the rows scaled by that diagonal, the matrix is E − L − U and the preconditioner (I − L)(I − U). Eisenstat's
trick applies both for the price of one product: for t = (I − U)⁻¹y, the result is t + (I − L)⁻¹(y + (E − 2)t).
"""

import math

import numpy as np

from dp_solver.model.arrays import Floats, Indices, Ints, Rows, golden_steps
from dp_solver.model.jit import batches, helper, kernel, unsigned
from dp_solver.model.process import Process

# A row's weight on the adjacent state, whose value is still in a register; two fixed slots, so that most rows need no
# loop (columns, weights); and a sparse overflow (starts, columns, weights).
Triangle = tuple[Floats, Indices, Floats, Indices, Indices, Floats]


@helper
def _fill_row(triangle: Triangle, rows: Rows, s: int, begin: int, end: int, scale: float, upper: bool) -> None:
    near, columns, weights, starts, more_columns, more_weights = triangle
    slot, at = 2 * s, starts[s] + 0
    # An empty slot has weight 0 and points at the row itself.
    columns[slot] = columns[slot + 1] = s
    weights[slot] = weights[slot + 1] = near[s] = 0.0
    for j in range(begin, end):
        t = rows[2][j]
        if t == (s + 1 if upper else s - 1):
            near[s] += rows[3][j] * scale
        elif t > s if upper else t < s:
            if slot < 2 * s + 2:
                columns[unsigned(slot)], weights[unsigned(slot)] = t, rows[3][j] * scale
                slot += 1
            else:
                more_columns[unsigned(at)], more_weights[unsigned(at)] = t, rows[3][j] * scale
                at += 1
    starts[s + 1] = at


@helper
def _weight_of(upper: Triangle, row: int, column: int) -> float:
    """Leaving out the overflow, which only makes the preconditioner a little worse."""
    near, columns, weights = upper[0], upper[1], upper[2]
    a, b = unsigned(2 * row), unsigned(2 * row + 1)
    return float(
        near[row] * (column == row + 1) + weights[a] * (columns[a] == column) + weights[b] * (columns[b] == column)
    )


@kernel
def _factor(
    rows: Rows,
    gamma: float,
    policy: Ints,
    x: Floats,
    omega: float,
    lower: Triangle,
    upper: Triangle,
    excess: Floats,
    onward: Floats,
    residual: Floats,
) -> float:
    """Also writes x's residual, scaled and substituted forward. Returns the largest size of it before that."""
    _, indptr, successor, prob, reward = rows
    lower[3][0] = upper[3][0] = 0
    largest = 0.0
    for s in range(len(policy)):
        c = policy[s]
        begin = end = indptr[0]
        diagonal, fill, forward, gap, carried = 1.0, 0.0, 0.0, -x[s], 0.0
        if c >= 0:
            begin, end = indptr[unsigned(c)], indptr[unsigned(c + 1)]
            diagonal, gap = 1.0 - gamma, reward[unsigned(c)] - x[s]
        for j in range(begin, end):
            t, weight = successor[j], gamma * prob[j]
            gap += weight * x[t]
            diagonal += weight if t != s else 0.0
            if t < s:
                # What comes straight back belongs on the diagonal. The rest is fill, which is dropped.
                back = _weight_of(upper, t, s)
                fill += weight * (back + omega * (onward[t] - back))
                carried += weight * residual[t]
            else:
                forward += weight if t > s else 0.0
        # A pivot below the row's backward weight would let the forward substitution grow without limit.
        inverse = 1.0 / max(diagonal - fill, diagonal - forward, 1e-300)
        excess[s], onward[s], residual[s] = diagonal * inverse - 2.0, forward * inverse, (gap + carried) * inverse
        largest = max(largest, abs(gap))
        _fill_row(lower, rows, s, begin, end, gamma * inverse, False)
        _fill_row(upper, rows, s, begin, end, gamma * inverse, True)
    return largest


@helper
def _row_sum(triangle: Triangle, overflows: bool, x: Floats, s: int, total: float, adjacent: float) -> float:
    near, columns, weights, starts, more_columns, more_weights = triangle
    a, b = unsigned(2 * s), unsigned(2 * s + 1)
    if overflows:
        for k in range(starts[s], starts[unsigned(s + 1)]):
            total += more_weights[k] * x[more_columns[k]]
    return float(total + weights[a] * x[columns[a]] + weights[b] * x[columns[b]] + near[s] * adjacent)


@kernel
def _bicgstab(
    lower: Triangle,
    upper: Triangle,
    excess: Floats,
    work: tuple[Floats, ...],
    state: Floats,
    reduction: float,
    most: int,
) -> tuple[int, bool]:
    """At most `most` more iterations. Returns how many, and whether the residual need not, or cannot, fall further.

    `state` is rho, beta, omega, the first norm and the residual's unit. On the first call rho is 0.
    """
    y, r, shadow, p, v, w, t, noise = work
    n = len(excess)
    below, above = lower[3][n] > 0, upper[3][n] > 0
    rho, beta, omega = state[0], state[1], state[2]
    if rho == 0.0:
        # Unit size keeps the squares from overflowing or vanishing.
        unit = norm = 0.0
        for i in range(n):
            unit = abs(r[i]) if abs(r[i]) > unit else unit
        state[4], inverse = unit, 1.0 / max(unit, 1e-300)
        for i in range(n):
            r[i] *= inverse
            y[i] = p[i] = v[i] = w[i] = t[i] = 0.0
            shadow[i] = r[i] * noise[i]
            rho, norm = rho + shadow[i] * r[i], norm + r[i] * r[i]
        state[3] = norm
    last = 0.0
    for done in range(1, most + 1):
        for place in range(n):
            s = unsigned(n - 1 - place)
            p[s] = r[s] + beta * (p[s] - omega * v[s])
            t[s] = last = _row_sum(upper, above, t, s, p[s], last)
        along = 0.0
        for i in range(n):
            w[i] = last = _row_sum(lower, below, w, unsigned(i), p[i] + excess[i] * t[i], last)
            v[i] = w[i] + t[i]
            along += shadow[i] * v[i]
        if along == 0.0:
            return done, True
        alpha = rho / along
        for place in range(n):
            s = unsigned(n - 1 - place)
            r[s] -= alpha * v[s]
            t[s] = last = _row_sum(upper, above, t, s, r[s], last)
        cross = square = 0.0
        for i in range(n):
            w[i] = last = _row_sum(lower, below, w, unsigned(i), r[i] + excess[i] * t[i], last)
            t[i] += w[i]
            cross, square = cross + t[i] * r[i], square + t[i] * t[i]
        omega = cross / square if square > 0.0 else 0.0
        next_rho = norm = 0.0
        for i in range(n):
            y[i] += alpha * p[i] + omega * r[i]
            r[i] -= omega * t[i]
            next_rho, norm = next_rho + shadow[i] * r[i], norm + r[i] * r[i]
        if not norm > reduction * reduction * state[3] or omega * next_rho * rho == 0.0:
            return done, True
        beta, rho = next_rho / rho * alpha / omega, next_rho
        state[0], state[1], state[2] = rho, beta, omega
    return most, False


@kernel
def _apply(upper: Triangle, y: Floats, unit: float, x: Floats, out: Floats) -> bool:
    """Write x plus the correction. Returns whether all of it is finite."""
    total = last = 0.0
    for place in range(len(x)):
        s = unsigned(len(x) - 1 - place)
        y[s] = last = _row_sum(upper, True, y, s, y[s], last)
        out[s] = x[s] + unit * y[s]
        total += out[s]
    return abs(total) < np.inf


def _triangle(process: Process) -> Triangle:
    """Only the pages of the overflow that are written take memory."""
    n, entries = process.n_states, process.n_transitions
    overflow = np.empty(n + 1, np.uint32), np.empty(entries, np.uint32), np.empty(entries)
    return np.empty(n), np.empty(2 * n, np.uint32), np.empty(2 * n), *overflow


class Krylov:
    """Keeps its arrays from one policy to the next."""

    def __init__(self, process: Process) -> None:
        n = process.n_states
        self._process, self._excess = process, np.empty(n)
        noise = golden_steps(n) + 0.5
        self._work = (*np.empty((7, n)), noise)
        self._lower, self._upper = _triangle(process), _triangle(process)
        self._iterations = batches(math.inf, 20 * n + 2 * process.n_transitions * n / max(process.n_choices, 1))

    def improve(
        self, policy: Ints, x: Floats, omega: float, reduction: float, most: int
    ) -> tuple[Floats | None, float, int]:
        """Better values for the policy, or None if they overflowed; x's residual; and the iterations taken.

        `omega` is the share of the dropped fill that goes to the diagonal. The next call overwrites the values.
        """
        process, (y, r, _, _, _, spare, _, _) = self._process, self._work
        factors = self._lower, self._upper, self._excess
        residual = _factor(process.rows, process.gamma, policy, x, omega, *factors, spare, r)
        state, used, finished = np.zeros(5), 0, False
        while used < most and not finished:
            done, finished = _bicgstab(*factors, self._work, state, reduction, min(next(self._iterations), most - used))
            used += done
        return spare if _apply(self._upper, y, state[4], x, spare) else None, residual, used
