"""A plan as the journal stores it. `lambdag apply` and the leader make the same checks."""

from lambdag.inputs import plan_file
from lambdag.kube import journal
from lambdag.model.errors import BadInput
from lambdag.model.moves.plan import MovePlan

# A ConfigMap holds 1 MiB. The rest is for the plan's progress, and for the history of moves.
MAX_BYTES = 400 * 1024
MAX_PODS = 5000
_DO_LESS = "delete clearings from its end, or make it with a lower --max-moves"


def pack(plan: MovePlan) -> bytes:
    packed = journal.packed(plan_file.dump_plan(plan).encode())
    _require_room(plan, packed)
    return packed


def unpack(found: journal.Journal) -> MovePlan:
    plan = plan_file.parse_plan(found.unpacked(journal.PLAN))
    _require_room(plan, found.packed_plan)
    return plan


def _require_room(plan: MovePlan, packed: bytes) -> None:
    title = "the plan is too large for a ConfigMap"
    if (pods := len(plan.moves) + len(plan.placements)) > MAX_PODS:
        raise BadInput(f"{title}: it has {pods:,} pods, and {MAX_PODS:,} fit; {_DO_LESS}")
    if len(packed) > MAX_BYTES:
        raise BadInput(f"{title}: it takes {len(packed):,} bytes of {MAX_BYTES:,}; {_DO_LESS}")
