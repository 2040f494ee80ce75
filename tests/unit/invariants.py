"""What must be true of a scheduler between any two events, worked out the slow and obvious way."""

from collections import Counter, defaultdict

from lambdag.cluster.nodes.tensors import MAX_AMOUNT
from lambdag.cluster.pods.constraints import _parts
from lambdag.cluster.pods.reliances import rules_of
from lambdag.cluster.pods.reservations import Purpose
from lambdag.model.values.quantity import DEVICES
from lambdag.planner.gangs.followers.placeholders import uids_for
from lambdag.planner.queue.queue import SubQueue


def check(scheduler):
    check_cluster(scheduler.cluster)
    _check_each_pod_has_one_state(scheduler)
    _check_gangs_have_one_priority(scheduler)
    _check_expected_gangs(scheduler)
    _check_reservations_have_owners(scheduler)
    _check_claims_have_owners(scheduler)
    _check_waiting_list(scheduler)
    _check_queue(scheduler)


def check_cluster(cluster):
    _check_rows(cluster)
    _check_usage(cluster)
    _check_counts(cluster)
    _check_indexes_of_moves(cluster)
    _check_gangs(cluster)
    _check_reservations(cluster)


def by_row(counts):
    return dict(zip(counts.rows.tolist(), counts.counts.tolist(), strict=True))


def in_trial(scheduler):
    """The assignments of a trial that is suspended."""
    attempt = scheduler._cycle._attempt
    return attempt.transaction.assignments if attempt and attempt.transaction else {}


def _check_rows(cluster):
    table, on_rows = cluster.table, defaultdict(dict)
    for uid, (pod, row) in cluster.placements.items():
        on_rows[row][uid] = pod
    assert cluster.placed.by_row == on_rows
    with_nodes = {row for row, node in enumerate(table.nodes) if node}
    lifted = {each.row for each in cluster.reservations.lifted.values()}
    assert set(table.rows.values()) == {
        *with_nodes,
        *on_rows,
        *cluster.reservations.by_row,
        *lifted,
    }
    assert all(table.names[row] == name for name, row in table.rows.items())
    assert table.node_count == len(with_nodes)


def _check_usage(cluster):
    tensors, usage = cluster.tensors, defaultdict(Counter)
    for pod, row in cluster.placements.values():
        usage[row].update(dict(cluster.demand.load(pod)))
    used, unstated = tensors.used.T.tolist(), tensors.unstated.T.tolist()
    columns = {name: column for name, column in tensors.columns.items() if name != DEVICES}
    for row in range(len(cluster.table)):
        expected = {name: min(usage[row][name], MAX_AMOUNT) for name in columns}
        assert {name: used[row][column] for name, column in columns.items()} == expected
        pods = cluster.placed.on(row)
        assert unstated[row] == [sum(pod.unstated_requests[at] for pod in pods) for at in (0, 1)]


def _check_counts(cluster):
    placements, counts = cluster.placements.values(), cluster.selector_counts
    for query, tally in counts._tallies.items():
        assert by_row(tally) == Counter(row for pod, row in placements if counts.counts(query, pod))
    terms = defaultdict(Counter)
    for pod, row in placements:
        for part in (each for term in pod.inter_pod.anti_affinity for each in _parts(term)):
            terms[part][row] += 1
    kept = cluster.existing_constraints.anti_affinity_counts.by_key
    assert {part: by_row(tally) for part, tally in kept.items()} == terms
    evictable = Counter(pod.priority for pod, _ in placements if pod.evictable)
    assert dict(cluster.placed._evictable_priorities) == dict(evictable)


def _check_indexes_of_moves(cluster):
    rules, controlled = defaultdict(Counter), defaultdict(set)
    for pod, row in cluster.placements.values():
        for rule in () if pod.terminating else rules_of(pod):
            rules[rule][row] += 1
        if pod.controller and pod.controller.kind != "DaemonSet":
            controlled[pod.controller].add(pod.uid)
    holders = cluster.existing_constraints.reliances.holders
    assert {rule: by_row(tally) for rule, tally in holders.items()} == rules
    assert {owner: set(uids) for owner, uids in cluster.controlled._uids.items()} == controlled
    assert {o for each in cluster.controlled._with_pods.values() for o in each} <= controlled.keys()


def _check_gangs(cluster):
    members, size = defaultdict(set), len(cluster.table)
    pods, jobs = [0] * size, [0] * size
    for pod, row in cluster.placements.values():
        pods[row] += not pod.belongs_to_node
        jobs[row] += pod.gang is None and not pod.belongs_to_node
        if pod.gang is not None:
            members[pod.gang].add(pod.uid)
    assert members.keys() <= cluster.gangs._gangs.keys()
    for gang in cluster.gangs._gangs.values():
        assert gang.waiting_uids or gang.placed_uids or gang.succeeded_pods
        assert gang.placed_uids.keys() == members[gang.id]
        placed, succeeded = gang.placed(), gang.succeeded()
        assert gang.bound_uids.keys() == {pod.uid for pod in placed if pod.node_name}
        assert gang.assumed_uids.keys() == {pod.uid for pod in placed if not pod.node_name}
        assert gang.succeeded_count == len(succeeded)
        states = gang.waiting_uids, gang.placed_uids, gang.succeeded_pods
        assert gang.scheduler_names.total() == sum(map(len, states))
        own = [cluster.placements[uid] for uid in gang.placed_uids]
        for row in [row for pod, row in own if not pod.belongs_to_node][:1]:
            jobs[row] += 1
    assert cluster.job_counts.pods(size).tolist() == pods
    assert cluster.job_counts.jobs(size).tolist() == jobs


def _check_reservations(cluster):
    reservations, on_rows = cluster.reservations, defaultdict(dict)
    for uid, each in reservations.by_uid.items():
        on_rows[each.row][uid] = each
    assert reservations.by_row == on_rows
    for groups in reservations._groups.values():
        counted = defaultdict(Counter)
        for each in reservations.by_uid.values():
            counted[groups.key_of(each)][each.row] += 1
        assert {key: by_row(counts) for key, (_, counts) in groups.by_key.items()} == counted
    terms = {t for each in reservations.by_uid.values() for t in each.pod.inter_pod.anti_affinity}
    assert reservations.anti_affinity_terms() == terms
    devices = {uid: each.choices.devices for uid, each in reservations.by_uid.items()}
    assert cluster.allocations.reserved == {uid: each for uid, each in devices.items() if each}


def _check_each_pod_has_one_state(scheduler):
    cluster, queue, cache = scheduler.cluster, scheduler.queue, scheduler.cache
    tried = in_trial(scheduler).keys()
    followers = {uid for uid, (pod, _) in cluster.placements.items() if pod.is_follower}
    assert queue.entries.keys() & cluster.placements.keys() | followers == tried
    assert cluster.topology.pinned is None
    assert scheduler._cycle._attempt or not cluster.reservations.lifted
    assert cluster.reservations.by_uid.keys().isdisjoint(cluster.placements)
    assert set(cache.prebind) <= cache.assumed.keys() <= cluster.placements.keys()
    unbound = {uid for uid, (pod, _) in cluster.placements.items() if not pod.node_name}
    assert unbound <= cache.assumed.keys() | tried
    sizes = Counter(each.sub_queue for each in queue.entries.values())
    assert all(queue.size(each) == sizes[each] for each in SubQueue)
    waiting = {uid: gang.id for gang in cluster.gangs._gangs.values() for uid in gang.waiting_uids}
    assert waiting == {uid: each.pod.gang for uid, each in queue.entries.items() if each.pod.gang}


def _check_gangs_have_one_priority(scheduler):
    cluster, gangs = scheduler.cluster, defaultdict(list)
    for each in (*scheduler.queue.entries.values(), *cluster.placements.values()):
        gangs[each.pod.gang].append(each.pod)
    assert not any(pod.overridden for pod in gangs.pop(None, ()))
    for pods in gangs.values():
        assert {pod.given_priority for pod in pods} == {cluster.priorities.expected(pods[0])}
    counted = {gang: each.own for gang, each in cluster.priorities._members.items() if each.own}
    assert counted == {gang: Counter(p.own_priority for p in pods) for gang, pods in gangs.items()}


def _check_expected_gangs(scheduler):
    cluster, tried = scheduler.cluster, in_trial(scheduler).keys()
    counted = {gang: (m.waiting, m.placed) for gang, m in cluster.expected_gangs._members.items()}
    actual = {
        gang.id: (gang.waiting_uids.keys(), gang.placed_uids.keys() - tried)
        for gang in cluster.gangs._gangs.values()
    }
    assert counted == {gang: uids for gang, uids in actual.items() if any(uids)}


def _check_reservations_have_owners(scheduler):
    cluster, nominator, uids = scheduler.cluster, scheduler.cache.nominator, defaultdict(set)
    for uid, each in (cluster.reservations.by_uid | cluster.reservations.lifted).items():
        uids[each.purpose].add(uid)
        if each.purpose is Purpose.NOMINATION:
            assert nominator.node_of(uid) == cluster.table.names[each.row]
    assert uids[Purpose.NOMINATION] == nominator._ours.keys() <= scheduler.queue.entries.keys()
    assert uids[Purpose.GANG] == scheduler.unschedulable_gangs.reservation.reserved.keys()
    assert uids[Purpose.POD] <= scheduler.reserver.holders.keys()
    gang_holders = scheduler.unschedulable_gangs.reservation.gang is not None
    assert len(scheduler.turns._holders) == len(scheduler.reserver.holders) + gang_holders
    room = scheduler.followers
    assert uids[Purpose.FOLLOWER] == {uid for own in room.held.values() for uid in own}
    if not (scheduler._cycle._attempt or cluster.changes or room._changed_gangs):
        _check_followers_are_awaited(scheduler)
    run, filling = scheduler.moves._run, cluster.reservations.filling
    held = {each.hold_uid for each in run._arrivals() if each.placeholder} if run else set()
    assert uids[Purpose.MOVE] | {each.pod.uid for each in filling.values()} <= held
    assert filling.keys() <= scheduler.cache.assumed.keys()
    assert run or not (scheduler.queue._steered or scheduler.filters.past_move_taint)
    assert len(uids[Purpose.DAEMON_SET]) == len(scheduler.cache.daemons._ends)
    assert nominator.pending_victims <= {u for n in nominator._ours.values() for u in n.victims}


def _check_followers_are_awaited(scheduler):
    """Room is held only behind members that have nodes or nominations, and never in part."""
    cluster, room = scheduler.cluster, scheduler.followers
    for gang_id, uids in room.held.items():
        gang = cluster.gangs[gang_id]
        if gang_id in room._nominated:
            assert any(map(scheduler.cache.nominator.is_ours, gang.waiting_uids))
        else:
            spec = gang.spec(gang.placed(), as_placed=True)
            assert len(uids) <= sum(each.count for each in spec.followers)
            expected, placed = room.expected[gang_id], scheduler.cluster.gangs[gang_id].placed()
            taken = uids_for(gang_id, placed).values() if expected.is_outdated else ()
            assert uids.keys() == {pod.uid for pod in expected.whole.pods} - {*taken}
    assert all(cluster.gangs[each].placed() for each in room.expected.keys() - room._nominated)
    made_up = {key for key in (*cluster.allocations.claims, *cluster.storage.claims) if "~" in key}
    assert made_up == {key for keys in room.placeholders.claim_keys.values() for key in keys}


def _check_claims_have_owners(scheduler):
    """No trial has left a volume or a device assumed, or a claim suspended."""
    cluster, prebind = scheduler.cluster, scheduler.cache.prebind
    reserving = {uid for uid, each in cluster.reservations.by_uid.items() if each.choices.volumes}
    with_volumes = {uid for uids in cluster.storage._assumed.values() for uid in uids}
    tried = in_trial(scheduler)
    reserving |= {uid for uid, each in tried.items() if each.choices.volumes}
    assert with_volumes == {*prebind.volumes, *reserving}
    holders = {holder for each in cluster.allocations._assumed.values() for holder in each}
    with_devices = {*prebind.devices, *(uid for uid, each in tried.items() if each.choices.devices)}
    assert {each for each in holders if isinstance(each, str)} == with_devices
    assert not cluster.allocations._suspended


def _check_queue(scheduler):
    queue, backlog = scheduler.queue, scheduler.queue.backlog
    ungated = {uid for uid, each in queue.entries.items() if not each.pod.gates}
    grouped = [uid for group in backlog.groups.values() for uid in group.pods]
    assert sorted([*grouped, *backlog._ungrouped]) == sorted(ungated)
    steered = {uid for uid, each in queue.entries.items() if each.sub_queue is SubQueue.STEERED}
    assert steered == queue._steered & ungated
    for gang in scheduler.cluster.gangs._gangs:
        assert queue.ungated_count(gang) == len(queue.ungated_members(gang))
    active = {uid: each for uid, each in queue.entries.items() if each.sub_queue is SubQueue.ACTIVE}
    by_namespace = {uid for pods in queue.active_lone_pods.values() for uid in pods}
    assert by_namespace == {uid for uid, each in active.items() if each.pod.gang is None}
    # An active pod will have its turn, unless it is having it.
    in_heap = {each.pod.uid for *_, ticket, each in queue._active if ticket == each.ticket}
    attempt = scheduler._cycle._attempt
    assert active.keys() - in_heap <= ({attempt.head.pod.uid} if attempt else set())


def _check_waiting_list(scheduler):
    """Every unschedulable lone pod can be woken, and the list holds no other."""
    waiting_list, entries = scheduler.waiting_list, scheduler.queue.entries
    waiters = {
        w
        for by_requests in waiting_list._by_room.values()
        for own in by_requests.values()
        for w in own
    }
    lone = {uid for each in waiters if each.room is not None for uid in each.uids()}
    assert lone == {uid for uid in scheduler.queue.parked() if entries[uid].pod.gang is None}
    subscribed = {(key, each) for key, own in waiting_list._by_change_key.items() for each in own}
    assert subscribed == {(key, each) for each in waiters for key in each.change_keys}
