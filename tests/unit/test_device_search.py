"""The search kernel against trying every set of devices, on seeded nodes."""

import itertools
import random

import pytest

from lambdag.kernels.dra import alternatives, search, slots, tables
from lambdag.model.dra import requests as device_requests
from tests import gpus
from tests.device_manifests import DRIVER, claim, resource_slice, want
from tests.unit.device_harness import Devices, claimant


def random_devices(chance):
    made = []
    for index in range(chance.randint(1, 5)):
        attributes = {"model": chance.choice("ab"), "root": chance.choice("xyz")}
        make = gpus.shared if chance.random() < 0.3 else gpus.gpu
        made.append(make(f"d{index}", chance.choice([4, 8]), **attributes))
        if chance.random() < 0.4:
            amount = {"cores": {"value": str(chance.randint(1, 3))}}
            made[-1]["consumesCounters"] = [{"counterSet": "card", "counters": amount}]
    return made


def with_sets(devices, chance):
    """Most get a list of roots, and most of those on the card get compatibility groups."""
    for each in devices:
        if chance.random() < 0.7:
            roots = chance.choices("uvwxyz", k=chance.randint(1, 4))
            each["attributes"][gpus.ROOT_KEY] = {"strings": roots}
        if chance.random() < 0.6:
            groups = {"compatibilityGroups": chance.sample("fgh", chance.choice([0, 1, 2, 2]))}
            amount = {"cores": {"value": "1"}}
            each["consumesCounters"] = [{"counterSet": "card", "counters": amount} | groups]
    return devices


def random_alternative(chance):
    """Its model, its count or None for all, and its GiB or None for a whole device."""
    return (
        chance.choice(["a", "b", None]),
        chance.choice([1, 1, 1, 2, 3, None]),
        chance.choice([None, 2, 5]),
    )


def as_want(asked):
    model, count, size = asked
    fields = {"count": count} if count else {"allocationMode": "All"}
    selectors = [gpus.having("model", model)] if model else []
    return want(*selectors, share=size and {"memory": f"{size}Gi"}, **fields)


def sets_for(asked, devices):
    model, count, size = asked
    suitable = [
        index
        for index, each in enumerate(devices)
        if model in (None, each["attributes"]["model"]["string"]) and (size or 0) <= size_of(each)
    ]
    if count is None:
        return [tuple(suitable)] if suitable else []
    return itertools.combinations_with_replacement(suitable, count)


def size_of(device):
    return int(device["capacity"]["memory"]["value"].removesuffix("Gi"))


def is_valid(chosen, sets, devices, constraint):
    cores, groups = 0, []
    for index, device in enumerate(devices):
        sizes = [
            w[2] or size_of(device)
            for w, own in zip(chosen, sets, strict=True)
            for i in own
            if i == index
        ]
        if sum(sizes) > size_of(device) or (
            len(sizes) > 1 and "allowMultipleAllocations" not in device
        ):
            return False
        if sizes and "consumesCounters" in device:
            cores += int(device["consumesCounters"][0]["counters"]["cores"]["value"])
            groups.append(set(device["consumesCounters"][0].get("compatibilityGroups") or [None]))
    kind, bound = constraint
    written = [devices[i]["attributes"][gpus.ROOT_KEY] for r in bound for i in sets[r]]
    roots = [set(each.get("strings") or [each["string"]]) for each in written]
    are_apart = all(a.isdisjoint(b) for a, b in itertools.combinations(roots, 2))
    is_met = have_one_in_common(roots) if kind == "matchAttribute" else are_apart
    return cores <= 4 and is_met and have_one_in_common(groups)


def have_one_in_common(sets):
    return not sets or bool(set.intersection(*sets))


def first_choices(requests, devices, constraint):
    for choices in itertools.product(*(range(len(each)) for each in requests)):
        chosen = [request[choice] for request, choice in zip(requests, choices, strict=True)]
        for sets in itertools.product(*(sets_for(asked, devices) for asked in chosen)):
            if is_valid(chosen, sets, devices, constraint):
                return choices
    return None


@pytest.mark.parametrize("profile", ["default", "kube-default"])
@pytest.mark.parametrize("seed", range(6))
def test_it_finds_valid_devices_for_the_earliest_alternatives_whenever_there_are_any(seed, profile):
    chance, found = random.Random(seed), 0
    for _ in range(150):
        devices = random_devices(chance)
        devices = devices if seed < 4 else with_sets(devices, chance)
        requests = [
            [random_alternative(chance) for _ in range(chance.randint(1, 3))]
            for _ in range(chance.randint(1, 3))
        ]
        # With a request for all, a broken constraint is an error and not a miss.
        counted = [r for r, request in enumerate(requests) if all(asked[1] for asked in request)]
        kind = chance.choice(["matchAttribute", "distinctAttribute"])
        bound = chance.sample(counted, chance.randint(0, len(counted)))
        counters = [{"name": "card", "counters": {"cores": {"value": "4"}}}]
        harness = Devices(resource_slice("n", devices, sharedCounters=counters), profile=profile)
        constraints = [{kind: gpus.ROOT_KEY, "requests": [f"r{r}" for r in bound]}] * bool(bound)
        harness.ask(
            "p", *([as_want(w) for w in each] for each in requests), constraints=constraints
        )

        expected, allocation = (
            first_choices(requests, devices, (kind, bound)),
            harness.claim("p").allocation,
        )
        assert (allocation is None) == (expected is None), (requests, devices)
        if allocation is None:
            continue
        found += 1
        own = [
            [r for r in allocation.results if r.request.startswith(f"r{i}/")]
            for i in range(len(requests))
        ]
        choices = tuple(int(results[0].request[-1]) for results in own)
        chosen = [request[choice] for request, choice in zip(requests, choices, strict=True)]
        sets = [tuple(sorted(int(r.device[1:]) for r in results)) for results in own]
        assert is_valid(chosen, sets, devices, (kind, bound))
        assert all(
            each in sets_for(asked, devices) for asked, each in zip(chosen, sets, strict=True)
        )
        assert choices == expected or profile == "kube-default"
    assert 50 < found < 140


def pigeonholes(node_name):
    """Twelve roots, and every device unlike the others."""
    devices = [gpus.gpu(f"d{i}", i + 1, root=str(i % 12), model="a") for i in range(48)]
    return resource_slice(node_name, devices)


def test_a_search_past_its_bound_stops_that_pod_alone_and_says_so():
    harness = Devices(pigeonholes("hard"))
    distinct = [{"distinctAttribute": gpus.ROOT_KEY}]
    harness.having(claim("p", want(count=13), constraints=distinct), claim("q"))
    outcomes = harness.settle(claimant("p"), claimant("q"))
    assert f"limit of the search for devices ({search.STEPS_PER_NODE:,} steps)" in outcomes["p"]
    assert outcomes["q"] == "hard"


def test_nodes_on_which_the_search_gives_up_hide_no_node_that_fits():
    easy = resource_slice("z", [gpus.gpu(f"d{i}", root=str(i)) for i in range(13)])
    harness = Devices(*(pigeonholes(f"hard{index}") for index in range(25)), easy)
    chosen = harness.ask("p", want(count=13), constraints=[{"distinctAttribute": gpus.ROOT_KEY}])
    assert sorted(chosen) == sorted(f"z/d{i}" for i in range(13))


def test_equal_devices_are_not_tried_in_every_combination():
    harness = Devices(gpus.gpus("n", 40))
    harness.having(claim("a", want(count=20)), claim("b", want(count=21)))
    assert harness.settle(claimant("p", "a", "b"))["p"].endswith("1 cannot allocate all claims.")


def test_a_constraint_tells_types_apart():
    devices = [gpus.gpu("text", link="1"), gpus.gpu("number", link=1), gpus.gpu("flag", link=True)]
    harness = Devices(resource_slice("n", devices))
    assert "cannot allocate" in harness.ask(
        "p", want(count=2), constraints=[{"matchAttribute": f"{DRIVER}/link"}]
    )


def test_the_kernels_limits_are_those_of_the_model():
    """Kernels may not import it, and do not check the buffers that it sizes."""
    model = device_requests.MAX_RESULTS, device_requests.MAX_ALTERNATIVES, device_requests.EVERY
    assert model == (slots.MAX_RESULTS, alternatives._MAX_ALTERNATIVES, tables.EVERY)
