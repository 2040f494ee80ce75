"""nodeSelector and required node affinity."""

import numpy as np

from lambdag.cluster.attributes import Attribute, NodeAttributes
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.pod import NodeConstraints
from lambdag.model.selectors import Requirement, Selector


def selected(attributes: NodeAttributes, constraints: NodeConstraints, rows: Ints) -> Mask:
    mask = _labelled(attributes, constraints.selector, rows)
    if constraints.affinity is None:
        return mask
    any_term = np.zeros(len(rows), np.bool_)
    for term in constraints.affinity:
        this_term = _labelled(attributes, term.labels, rows)
        for requirement in term.name:
            this_term &= _meets(attributes.name, requirement, rows)
        any_term |= this_term
    return mask & any_term


def _labelled(attributes: NodeAttributes, selector: Selector, rows: Ints) -> Mask:
    mask = np.ones(len(rows), np.bool_)
    for requirement in selector:
        mask &= _meets(attributes.label(requirement.key), requirement, rows)
    return mask


def _meets(attribute: Attribute[str], requirement: Requirement, rows: Ints) -> Mask:
    match requirement.operator:
        case "In":
            return attribute.is_one_of(requirement.values, rows)
        case "NotIn":
            return ~attribute.is_one_of(requirement.values, rows)
        case "Exists":
            return attribute.is_present(rows)
        case "DoesNotExist":
            return ~attribute.is_present(rows)
    return attribute.satisfies(requirement.accepts, rows)
