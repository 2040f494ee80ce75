"""Shares equal pods out over the fewest domains below one."""

from typing import NamedTuple

from lambdag.cluster.topology.tree import Tree
from lambdag.kernels.jit import Ints


class Share(NamedTuple):
    """The pods that one domain gets."""

    domain: int  # The pods go on its own nodes, and on none of a child.
    pods: int


def distribute(tree: Tree, domain: int, count: int, slots: Ints, members: Ints) -> list[Share]:
    """Share out `count` pods. `slots` and `members` are by domain; too few slots leave some out.

    Children that hold members come first. Then it is the roomiest, until one can take the rest.
    """
    shares: list[Share] = []
    children = [child for child in tree.children[domain] if slots[child]]
    own_slots = int(slots[domain] - slots[children].sum())
    children.sort(key=lambda child: (-members[child], -slots[child]))
    while count and children:
        child = children[0]
        if not members[child] and slots[child] >= count:
            options = [each for each in children if slots[each] >= count]
            plans = {each: distribute(tree, each, count, slots, members) for each in options}
            return shares + plans[min(options, key=lambda each: (len(plans[each]), slots[each]))]
        taken = min(count, int(slots[child]))
        shares += distribute(tree, children.pop(0), taken, slots, members)
        count -= taken
    if count and own_slots:
        shares.append(Share(domain, min(count, own_slots)))
    return shares
