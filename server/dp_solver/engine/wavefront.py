"""Value iteration for boards and networks: in place, outward from the goal, and only where something moved.

A window of states follows the front of the goal's news. States behind it have converged, and sweeping those beyond
it would be wasted. When the window first needs a state, it is packed as a short list of neighbours and a small dense
matrix, with self-loops divided out. On a board most states have the same matrix, and share one copy of it.
"""

from collections.abc import Generator

import numpy as np

from dp_solver.engine.backup import sweep
from dp_solver.engine.ordering import Layers, layers_from, leaving_weight, start_values
from dp_solver.engine.run import NOISE, Run, Watch, sweep_patience
from dp_solver.model.arrays import Bools, Floats, Indices, Ints, Rows
from dp_solver.model.graph import Components, Incoming
from dp_solver.model.jit import batches, helper, kernel, signed, unsigned

# Where each state's record starts (0: not packed yet), the records, the matrices, and a hash table of those.
# A record: its matrix's start and end, its width, its neighbours. A matrix's row: a reward, a weight per neighbour.
Packed = tuple[Indices, Indices, Floats, Indices]

_LAYERS_PER_PASS = 2
_SMALLEST_WINDOW = 64
# Shorter lists of neighbours are padded to this, and their values are held in registers.
_WIDTH = 4
_HEAD = 3
_MOST_NEIGHBOURS = 256


@helper
def _column_of(records: Indices, begin: int, width: int, state: int) -> int:
    column = 0
    while column < width and records[unsigned(begin + column)] != state:
        column += 1
    records[unsigned(begin + column)] = state
    return column


@helper
def _pack(
    rows: Rows, gamma: float, incoming: Incoming, position: Ints, s: int, packed: Packed, at: int, free: int
) -> tuple[int, int]:
    """Write state s's record at `at` and its matrix at `free`. Returns both moved on, or (0, 0) if there is no room."""
    first, indptr, successor, prob, reward = rows
    _, records, matrices, known = packed
    begin, width = at + _HEAD, 0
    for j in range(indptr[first[s]], indptr[first[s + 1]]):
        if successor[j] != s and width <= _MOST_NEIGHBOURS:
            width += _column_of(records, begin, width, successor[j]) == width
    # A state that cannot move never changes, so its predecessors, which may be very many, need no news of it.
    for k in range(incoming[0][s], incoming[0][s + 1] if width else incoming[0][s]):
        if width <= _MOST_NEIGHBOURS:
            width += _column_of(records, begin, width, incoming[1][k]) == width
    stride = max(width, _WIDTH) + 1
    if width > _MOST_NEIGHBOURS or free + signed(first[s + 1] - first[s]) * stride > len(matrices):
        return 0, 0

    end, signature = free, 0.0
    for c in range(first[s], first[s + 1]):
        leaves = leaving_weight(rows, gamma, s, c)
        if leaves > 0.0:
            scale = 1.0 / leaves
            matrices[unsigned(end)] = reward[c] * scale
            for k in range(1, stride):
                matrices[unsigned(end + k)] = 0.0
            for j in range(indptr[c], indptr[c + 1]):
                if successor[j] != s:
                    column = _column_of(records, begin, width, successor[j])
                    matrices[unsigned(end + 1 + column)] += gamma * prob[j] * scale
                    signature = signature * 0.731 + prob[j] * scale * (column + 1)
            end += stride
    # The first neighbour, repeated with weight 0, is the padding. A state with none has itself.
    for k in range(stride - 1):
        neighbour = records[unsigned(begin + k)] if k < width else s
        place = position[unsigned(neighbour)] if k < width or k == 0 else records[unsigned(begin)]
        records[unsigned(begin + k)] = place

    slot = unsigned(int(min(signature, 1e9) * 1e8) % len(known))
    start, same = signed(known[slot]), known[slot] + end - free <= free
    for k in range(end - free if same else 0):
        same &= matrices[unsigned(start + k)] == matrices[unsigned(free + k)]
    start = known[slot] = start if same else free
    records[at], records[at + 1], records[at + 2] = start, start + end - free, stride - 1
    return begin + stride - 1, free if same else end


@kernel
def _sweep_window(
    rows: Rows,
    gamma: float,
    ordering: tuple[Indices, Ints, Ints],
    incoming: Incoming,
    packed: Packed,
    x: Floats,
    dirty: Bools,
    cursor: Floats,
    threshold: tuple[float, float],
    allowance: int,
) -> tuple[int, float]:
    """Make passes until nothing is dirty or `allowance` backups are done. Returns them (-1: no room) and the change."""
    order, position, layer = ordering
    record_of, records, matrices, _ = packed
    lo, hi, used, free = int(cursor[0]), int(cursor[1]), int(cursor[2]), int(cursor[3])
    n, done, largest = len(x), 0, 0.0
    while done < allowance:
        while lo < n and not dirty[lo]:
            lo += 1
        if lo == n:
            break
        hi = max(hi, lo + 1)
        reach, least = layer[hi - 1] + _LAYERS_PER_PASS, max(hi + (hi - lo) // 64, lo + _SMALLEST_WINDOW)
        while hi < n and (layer[hi] <= reach or hi < least):
            hi += 1
        begin, lo = lo, hi
        for i in range(unsigned(begin), unsigned(hi)):
            if not dirty[i]:
                continue
            dirty[i] = False
            done += 1
            if record_of[i] == 0:
                record_of[i] = used
                used, free = _pack(rows, gamma, incoming, position, order[i], packed, used, free)
                if used == 0:
                    return -1, largest
            at = signed(record_of[i])
            row, end, width = signed(records[at]), signed(records[at + 1]), signed(records[at + 2])
            a, b, c, d = records[at + 3], records[at + 4], records[at + 5], records[at + 6]
            x_a, x_b, x_c, x_d, best = x[a], x[b], x[c], x[d], -np.inf
            while row < end:
                q = matrices[unsigned(row)] + (matrices[unsigned(row + 1)] * x_a + matrices[unsigned(row + 2)] * x_b)
                q += matrices[unsigned(row + 3)] * x_c + matrices[unsigned(row + 4)] * x_d
                if width > _WIDTH:
                    for k in range(_WIDTH, width):
                        q += matrices[unsigned(row + 1 + k)] * x[records[unsigned(at + _HEAD + k)]]
                best = q if q > best else best
                row += width + 1
            if best == -np.inf:
                continue
            # A small change is stored but not passed on. Held back, such changes would later fall like dominoes.
            change, x[i] = abs(best - x[i]), best
            if change > threshold[0] and change > threshold[1] * abs(best):
                largest = change if change > largest else largest
                dirty[a] = dirty[b] = dirty[c] = dirty[d] = True
                lo = min(lo, signed(min(a, b, c, d)))
                for k in range(_WIDTH, width):
                    dirty[records[unsigned(at + _HEAD + k)]] = True
                    lo = min(lo, signed(records[unsigned(at + _HEAD + k)]))
    cursor[0], cursor[1], cursor[2], cursor[3] = lo, hi, used, free
    return done, largest


def _prepare(run: Run, usual_reward: float) -> tuple[Layers, Bools]:
    """The order, from the states that stand to gain most, and the states that are not yet right."""
    process = run.process
    run.values, fixed = start_values(process, usual_reward)
    rise = np.empty(process.n_states)
    change = sweep(process, run.values, rise)
    rise -= run.values
    rise[fixed] = 0.0
    first = rise >= max(change.high / 2, run.target.absolute)
    moves = np.abs(rise, out=rise) > run.target.absolute
    run.note(1, change.size)
    return layers_from(process, [first, moves], run.incoming), moves


def wavefront(run: Run, usual_reward: float, most_sweeps: float = np.inf) -> Generator[None, None, bool]:
    """Gives up after `most_sweeps` backups for each state that the window has reached, or later if it is leaving
    converged states behind it. Returns False if a state cannot be packed.
    """
    process, n = run.process, run.process.n_states
    run.tally.using("value_iteration")
    layers, moves = _prepare(run, usual_reward)
    order, position = layers.states, np.empty(n, np.int32)
    run.flow, run.incoming = Components(order[:0], order, np.array([0, n], np.int32)), layers.incoming
    position[order] = np.arange(n, dtype=np.int32)
    x, dirty = run.values[order], moves[order]
    # Only the pages that are written take memory.
    n_records = (_HEAD + _WIDTH) * n + 2 * len(layers.incoming[1]) + _MOST_NEIGHBOURS + 9
    matrices = np.empty(min(3 * process.n_transitions + 5 * process.n_choices, 2**32 - 1))
    packed = np.zeros(n, np.uint32), np.empty(n_records, np.uint32), matrices, np.zeros(4093, np.uint32)
    cursor = np.array([0.0, 0.0, 1.0, 0.0])
    backups = batches((1 if run.traced else 8) * n, process.n_transitions / n)
    ordering = order.view(np.uint32), position, layers.distance[order]
    arguments = process.rows, process.gamma, ordering, layers.incoming, packed, x, dirty, cursor
    del layers, moves
    done = 0
    while True:
        threshold = run.target.absolute / 2, max(run.target.relative / 2, NOISE)
        watch, frontier, total, stuck = Watch(), 0.0, 0, False
        try:
            while cursor[0] < n and not stuck:
                done, run.residual = _sweep_window(*arguments, threshold, next(backups))
                total += done
                if run.traced:
                    run.values[order] = x
                run.note(max(done, 0) / n, run.residual)
                if cursor[1] > frontier:
                    frontier, watch = cursor[1], Watch()
                stalled = watch.stalled(run.residual, done / max(cursor[1] - cursor[0], 1), sweep_patience(process))
                stuck = done < 0 or stalled or total > most_sweeps * (max(frontier, n / 8) + 3 * cursor[0])
        finally:
            run.values[order] = x
        if cursor[0] < n:
            return done >= 0
        run.residual = run.target.absolute
        yield
        dirty[:], cursor[0], cursor[1] = True, 0, 0
