import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clew.core.errors import InvalidRequestError, NotFoundError
from clew.core.queues.fairness import PoolDemand, PoolMetadata, ResourceMetadata, apportion, assess, weighted_distance
from clew.core.values.units import FOREVER
from tests.shared_data import vectors

IDLE = ResourceMetadata(0, FOREVER, 0, 0)


def pool(name, used, desired, min=0, max=FOREVER, type="vcores"):
    return PoolMetadata(name, {type: ResourceMetadata(min, max, used, desired)})


def expected(fairness, type="vcores"):
    return [each.resource(type).expected for each in fairness.pools]


@vectors("pool-fairness")
def test_coronas_cases_give_coronas_metrics_without_its_bugs(case):
    fairness = assess(
        [
            PoolMetadata.of(name, [(type, ResourceMetadata(**amounts)) for type, amounts in types.items()])
            for name, types in case["pools"].items()
        ]
    )

    shares = {p.pool_name: {type: held.expected for type, held in p.resources.items()} for p in fairness.pools}
    metrics = {
        f"fairness_{metric}_{type}": getattr(values, metric)
        for type, values in [*fairness.by_type.items(), ("all", fairness.overall)]
        for metric in ("difference_count", "percent_unfair", "difference_per_pool", "unfair_std_dev")
        if fairness.pools
    }
    answers = [case["upstream"]] if case["status"] == "exact" else case["acceptable"]
    assert (shares, metrics) in [(a["expected_used"], pytest.approx(a["metrics"], rel=1e-6)) for a in answers]


def test_types_are_in_name_order_however_the_record_was_made():
    made = PoolMetadata("a", {"vcores": IDLE, "gpus": IDLE})
    decoded = msgspec.convert(
        {"pool_name": "a", "resources": dict.fromkeys(["vcores", "gpus"], msgspec.to_builtins(IDLE))}, PoolMetadata
    )
    assert list(made.resources) == list(decoded.resources) == ["gpus", "vcores"]


def test_a_repeated_type_a_missing_type_and_a_repeated_pool_are_errors():
    with pytest.raises(InvalidRequestError, match='"gpus" twice'):
        PoolMetadata.of("a", [("gpus", IDLE), ("gpus", IDLE)])
    with pytest.raises(NotFoundError, match=r'no resource type "gpus". It has vcores'):
        pool("a", 1, 1).resource("gpus")
    with pytest.raises(InvalidRequestError, match='"a" is given 2 times'):
        assess([pool("a", 1, 1), pool("a", 2, 2)])


def test_one_pool_holding_everything_is_half_unfair_at_any_scale():
    fairness = assess([pool("a", 2**40, 2**41), pool("b", 0, 2**41)])

    assert expected(fairness) == [2**39, 2**39]
    assert (fairness.overall.percent_unfair, fairness.overall.unfair_std_dev) == (50, 2**39)


def test_a_spare_unit_goes_to_the_earlier_name_and_assessing_again_changes_nothing():
    fairness = assess([pool("b", 3, 9), pool("a", 0, 9)])

    assert expected(fairness) == [1, 2]
    assert assess(fairness.pools) == fairness


def test_a_type_called_all_and_pools_with_no_types_are_nothing_special():
    assert assess([pool("a", 4, 9, type="all"), pool("b", 0, 9, type="all")]).by_type["all"].difference_count == 4
    assert assess([PoolMetadata("a", {})]).overall.unfair_std_dev == 0


def test_a_spread_that_follows_the_weights_is_unfair_only_to_corona():
    pools = [pool("a", 30, 99), pool("b", 10, 99)]
    a, b = apportion(40, [PoolDemand(3, 0, FOREVER, 99), PoolDemand(1, 0, FOREVER, 99)])

    assert assess(pools).overall.percent_unfair == 25
    assert weighted_distance(pools, {"a": {"vcores": a}, "b": {"vcores": b}}).overall.percent_unfair == 0


def test_weight_zero_gets_what_the_others_cannot_take():
    demands = [PoolDemand(0, 0, FOREVER, 50), PoolDemand(1, 0, FOREVER, 10)]
    assert (apportion(8, demands), apportion(30, demands)) == ([0, 8], [20, 10])


amounts = st.integers(0, 40)


@settings(deadline=None)
@given(st.integers(0, 99), st.lists(st.builds(PoolDemand, st.sampled_from([0, 0.1, 1, 7]), amounts, amounts, amounts)))
def test_apportioned_shares_add_up_and_respect_every_bound(total, demands):
    shares = apportion(total, demands)

    caps = [min(pool.max, pool.demand) for pool in demands]
    floors = [min(pool.min, cap) for pool, cap in zip(demands, caps, strict=True)]
    bounds = zip(floors, caps, strict=True) if sum(floors) <= total else [(0, floor) for floor in floors]
    assert sum(shares) == min(total, sum(caps))
    assert all(low <= share <= high for share, (low, high) in zip(shares, bounds, strict=True))


@settings(deadline=None)
@given(st.lists(st.tuples(amounts, amounts, amounts, amounts), max_size=6))
def test_the_closed_form_matches_handing_out_one_unit_at_a_time(rows):
    caps = [min(desired, most) for _, desired, _, most in rows]
    floors = [min(row[2], cap) for row, cap in zip(rows, caps, strict=True)]
    given_out = [0] * len(rows)
    for _ in range(sum(row[0] for row in rows)):
        needy = [(count, -floors[i], i) for i, count in enumerate(given_out) if count < floors[i]]
        if candidates := needy or [(count, i) for i, count in enumerate(given_out) if count < caps[i]]:
            given_out[min(candidates)[-1]] += 1

    assert expected(assess([pool(f"p{i}", *row) for i, row in enumerate(rows)])) == given_out
