"""Turns a scorer's raw scores into points from 0 to 100, by comparing the candidates.

This is kube-scheduler's NormalizeScore. What it gives the other nodes means nothing.
"""

import math

import numpy as np

from lambdag.kernels.candidates import count, highest, lowest
from lambdag.kernels.domains import NO_LABEL
from lambdag.kernels.jit import Floats, Mask, helper, kernel

(
    AS_IS,
    CLIPPED,
    BELOW_BEST,  # 100 for the highest value, and a point less for each unit below it.
    OF_HIGHEST,  # The whole percentage of the highest value.
    OF_HIGHEST_REVERSED,
    OF_RANGE,  # The whole percentage of the way from the lowest value to the highest.
    SKEW,  # See `add_skew`.
    EVENNESS,  # See `add_evenness`.
) = range(8)
_EXCESS_OF_NO_LABEL = 100.0  # Beyond that of any other node. It leaves under one point.


@helper
def add_points(normalizer: int, line: Floats, mask: Mask, weight: float, scores: Floats) -> None:
    """For the normalizers that read one line."""
    if normalizer == AS_IS:
        for row in range(len(scores)):
            scores[row] += weight * line[row]
        return
    most = 100.0 if normalizer == CLIPPED else highest(line, mask)
    if normalizer <= BELOW_BEST:
        for row in range(len(scores)):
            scores[row] += weight * min(max(line[row] + (100.0 - most), 0.0), 100.0)
    elif normalizer == OF_RANGE:
        least = lowest(line, mask)
        span = max(most - least, 1.0)
        for row in range(len(scores)):
            scores[row] += weight * np.floor(100.0 * ((line[row] - least) / span))
    else:
        base, sign = (0.0, 1.0) if normalizer == OF_HIGHEST else (100.0, -1.0)
        for row in range(len(scores)):
            scores[row] += weight * (base + sign * np.floor(100.0 * line[row] / max(most, 1.0)))


@helper
def add_skew(lines: Floats, mask: Mask, weight: float, scratch: Floats, scores: Floats) -> None:
    """The lines are a node's pods beyond the skews allowed, and how many labels it lacks.

    The score never reaches 0, so no distance is too great to tell two nodes apart.
    """
    excess, missing = lines[0], lines[1]
    per_label = highest(excess, mask) + _EXCESS_OF_NO_LABEL
    for row in range(len(scores)):
        scratch[row] = excess[row] + missing[row] * per_label
    least = lowest(scratch, mask)
    for row in range(len(scores)):
        scores[row] += weight * 100.0 / (1.0 + scratch[row] - least)


@kernel
def add_evenness(
    lines: Floats, given: Floats, mask: Mask, weight: float, scratch: Floats, scores: Floats
) -> None:
    """kube-scheduler's score for preferred spreading. Among many domains, sharing one is worse.

    Each spread has two lines: the pods in the node's domain, and that domain's code. `given` says
    whether a node needs all the labels to get any points. Then it has three numbers for each
    spread: its skew, a limit to its codes, and how many domains it has, or 0 if it is by node.
    """
    counted = mask.copy()
    for spread in range(len(lines) // 2 if given[0] else 0):
        _keep_labelled(lines[2 * spread], counted)
    for spread in range(len(lines) // 2):
        skew, code_limit, most = given[3 * spread + 1], given[3 * spread + 2], given[3 * spread + 3]
        if most:
            is_seen = np.zeros(int(code_limit), np.bool_)
            domain_count = _count_domains(lines[2 * spread + 1], counted, int(most), is_seen)
        else:
            domain_count = count(counted)
        factor = math.log(domain_count + 2)
        _add_crowding(lines[2 * spread], factor, skew - 1.0, spread == 0, scratch)
    _add_rounded(scratch, counted, weight, scores)


@helper
def _keep_labelled(totals: Floats, mask: Mask) -> None:
    for row in range(len(mask)):
        mask[row] &= totals[row] != NO_LABEL


@helper
def _count_domains(codes: Floats, mask: Mask, most: int, is_seen: Mask) -> int:
    """Among the candidates. It stops at `most`."""
    found = 0
    for row in range(len(mask)):
        if mask[row] and not is_seen[int(codes[row])]:
            is_seen[int(codes[row])] = True
            found += 1
            if found == most:
                break
    return found


@helper
def _add_crowding(totals: Floats, factor: float, base: float, is_first: bool, out: Floats) -> None:
    for row in range(len(out)):
        before, own = out[row], totals[row] * factor + base
        out[row] = (0.0 if is_first else before) + (0.0 if totals[row] == NO_LABEL else own)


@helper
def _add_rounded(crowding: Floats, mask: Mask, weight: float, scores: Floats) -> None:
    least, most = np.floor(lowest(crowding, mask) + 0.5), np.floor(highest(crowding, mask) + 0.5)
    if least == most:  # Most often, and it needs no division.
        for row in range(len(scores)):
            scores[row] += weight * 100.0 if mask[row] else 0.0
        return
    for row in range(len(scores)):
        points = np.floor(100.0 * (most + least - np.floor(crowding[row] + 0.5)) / most)
        scores[row] += weight * points if mask[row] else 0.0
