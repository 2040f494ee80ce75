"""The kernels as whole-array numpy expressions, for nodes that have every resource.

`capacity` and `used` are indexed [resource, node], and `request` is a column.
"""

import numpy as np

from lambdag.kernels.jit import Codes, Floats, Ints, Mask
from lambdag.kernels.scores.lambda_g import PHI
from lambdag.kernels.scores.penalties import POINTS_PER_ACCELERATOR, Shapes


def short(capacity: Ints, used: Ints, request: Ints) -> Mask:
    return request > capacity - used


def slots(capacity: Ints, used: Ints, request: Ints) -> Ints:
    return ((capacity - used) // request).min(axis=0)


def shares(capacity: Ints, used: Ints, request: Ints) -> Floats:
    return (used + request) / capacity


def balance(shares: Floats) -> Floats:
    return 100 - 400 * np.minimum(shares, 1).var(axis=0)


def stranding(shares: Floats, full: float, idle: float) -> Floats:
    wasted = np.where(shares < idle, 1 - shares, 0).sum(axis=0)
    is_stranded = (shares.max(axis=0) > full) & (wasted > 0)
    return np.where(is_stranded, 50 - 50 * wasted / (len(shares) - 1), 100)


def most_allocated(shares: Floats) -> Floats:
    return 100 * np.minimum(shares, 1).mean(axis=0)


def dominant_share(shares: Floats) -> Floats:
    return 100 * np.maximum(1 - shares.max(axis=0), 0)


def usable_room(capacity: Ints, used: Ints, request: Ints, given: Floats) -> Floats:
    whole, headroom, _, *scales = given
    size = np.array(scales) @ capacity

    def value(taken: Ints) -> Floats:
        free = np.maximum(1 - (taken / capacity).max(axis=0), 0)
        return size * (free + whole * free**2 * (1 + size) / 2 - headroom * (1 - free) ** 8)

    return 100 - 100 * (value(used) - value(used + request)) / (1 + whole + headroom)


def bottlenecks(capacity: Ints, used: Ints, request: Ints, given: Floats) -> Floats:
    full, idle, _, *scales = given
    after = shares(capacity, used, request)
    growth = (np.minimum(after, 1) ** 2 - (used / capacity) ** 2).mean(axis=0)
    return (
        70 * (1 - growth * (np.array(scales) @ capacity))
        + 0.17 * balance(after)
        + 0.07 * alignment(capacity, used, request)
        + 0.06 * stranding(after, full, idle)
    )


def overflow(capacity: Ints, used: Ints, request: Ints, units: Floats) -> Floats:
    excess = np.maximum(used + request - capacity, 0) / units[:, np.newaxis]
    return -10 * (excess * (1 + excess)).sum(axis=0)


def alignment(capacity: Ints, used: Ints, request: Ints) -> Floats:
    free, wanted = (capacity - used) / capacity, request / capacity
    lengths = np.sqrt((free**2).sum(axis=0) * (wanted**2).sum(axis=0))
    return 100 * (free * wanted).sum(axis=0) / lengths


def fragments(capacity: Ints, used: Ints, request: Ints, shapes: Shapes) -> Floats:
    room = np.maximum(capacity - used - request, 0)
    fits = shapes.admits & (shapes.requests[:, np.newaxis] <= room[..., np.newaxis]).all(axis=0)
    unserved = 1 - fits @ shapes.weights[0, 0] / shapes.totals[0, 0]
    free, wanted = room[kind := shapes.accelerators[0]], shapes.requests[kind]
    left_over = fits * (free[:, np.newaxis] % np.maximum(wanted, 1)) @ shapes.weights[0, 0]
    left_over *= capacity[kind] > (shapes.admits * wanted).max(axis=1)
    return -POINTS_PER_ACCELERATOR * (free * unserved + left_over / shapes.totals[0, 0])


def least_allocated(capacity: Ints, used: Ints, request: Ints) -> Floats:
    return np.floor(np.maximum(capacity - used - request, 0) * 100.0 / capacity).sum(axis=0) // 2


def pair_balance(shares: Floats) -> Floats:
    first, second = np.minimum(shares, 1)
    return np.floor((1 - abs((first - second) / 2)) * 100)


def scarcity(capacity: Ints, is_scarce: Mask) -> Ints:
    has = capacity > 0
    return has[~is_scarce].sum(axis=0) * 100 // has.sum(axis=0)


def lambda_g_v3(capacity: Ints, used: Ints, request: Ints, factors: Floats) -> Floats:
    after = shares(capacity, used, request)
    pressure = np.where(after > 0.92, 500 * (after - 0.92), 50 * np.maximum(after - 0.85, 0))
    parts = [
        balance(after),
        alignment(capacity, used, request),
        100 * (1 - used / capacity).mean(axis=0),
        -pressure.sum(axis=0),
        -15 * (after > 0.8).sum(axis=0) * (after < 0.2).sum(axis=0),
    ]
    return np.clip(factors @ parts, 0, 100)


def lambda_g_phi_pair(capacity: Ints, used: Ints, request: Ints) -> Floats:
    free, left = 1 - used / capacity, np.maximum(1 - shares(capacity, used, request), 0)
    closed = abs(free[0] - free[1]) - abs(left[0] - left[1])
    return 100 * PHI * closed + 10 * (1 - left.sum(axis=0))


def lambda_g_phi(capacity: Ints, used: Ints, request: Ints) -> Floats:
    def entropy(parts: Floats) -> Floats:
        parts = parts / np.maximum(parts.sum(axis=0), 1e-300)
        return -(parts * np.log(np.maximum(parts, 1e-300))).sum(axis=0)

    free, left = 1 - used / capacity, np.maximum(1 - shares(capacity, used, request), 0)
    bonus = PHI * (entropy(free) - entropy(left)) + 1
    bonus -= np.sqrt((left**2).sum(axis=0) / (free**2).sum(axis=0))
    penalty = 0.15 * ((left > 0.7) & (request / capacity < 0.1)).sum(axis=0)
    score = 30 * (PHI * alignment(capacity, used, request) / 100 + bonus - penalty) + 50
    return np.where(((capacity - used) / capacity < 0.2).any(axis=0), 5, np.clip(score, 0, 100))


def domain_totals(codes: Codes, rows: Ints, counts: Ints) -> Floats:
    return np.bincount(codes[rows], counts, codes.max() + 1)[codes]


def evenness(codes: Codes, totals: Floats, mask: Mask, skew: int) -> Floats:
    domain_count = np.count_nonzero(np.bincount(codes[mask]))
    crowding = np.floor(totals * np.log(domain_count + 2) + (skew - 1) + 0.5)
    least, most = (own := crowding[mask]).min(), own.max()
    return np.floor(100 * (most + least - crowding) / most) * mask
