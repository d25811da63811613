import pytest
from hypothesis import given
from hypothesis import strategies as st

from clew.core.errors import InvalidRequestError
from clew.core.resources import MAX_AMOUNT, ZERO, Resource, require_valid

TYPES = ["memory_mb", "vcores", "gpus", "fpga"]
resources = st.dictionaries(st.sampled_from(TYPES), st.integers(0, 9)).map(Resource.of)


@given(resources, resources)
def test_arithmetic_works_on_each_type(a, b):
    def each(combine):
        return Resource.of({name: combine(a[name], b[name]) for name in TYPES})

    assert a + b == each(lambda x, y: x + y)
    assert a - b == each(lambda x, y: x - y)
    assert (a.max(b), a.min(b)) == (each(max), each(min))
    assert a.shortfall(b) == each(lambda x, y: max(x - y, 0))
    assert a.fits_in(b) == all(a[name] <= b[name] for name in TYPES)


@given(resources.filter(bool), resources)
def test_count_that_fit_is_the_most_that_fit(size, room):
    times = size.count_that_fit(room)

    assert (size * times).fits_in(room)
    assert not (size * (times + 1)).fits_in(room)


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("upper", {"other": Resource(4096, 1)}, Resource(4096, 4)),
        ("lower", {"other": Resource(4096, 1)}, Resource(1024, 1)),
        ("beyond", {"room": Resource(4096, 1)}, Resource(0, 3)),
        ("passes", {"used": Resource(4096, 1), "most": {"vcores": 4}}, True),
        ("times_in", {"room": Resource(4096, 12)}, 3),
    ],
)
def test_the_method_names_of_the_first_release_still_work(name, arguments, expected):
    assert getattr(Resource(1024, 4), name)(**arguments) == expected


def test_a_count_of_zero_is_the_same_as_none():
    assert len({Resource(gpus=0), Resource(), Resource.of({"vcores": 1, "memory_mb": 1024})}) == 1


def test_the_dominant_share_ignores_types_that_the_whole_lacks():
    assert Resource(1024, 1, gpus=3, fpga=9).share_of(Resource(4096, 8, gpus=4)) == 0.75


def test_a_resource_reads_as_people_say_it():
    assert (str(Resource(2048, 1, gpus=2)), str(ZERO)) == ("2 GiB, 1 vcore, 2 GPUs", "nothing")


@pytest.mark.parametrize(
    "amounts", [{"vcores": -1}, {"gpus": 0.5}, {"gpus": MAX_AMOUNT + 1}, {"a b": 1}, {f"t{n}": 1 for n in range(15)}]
)
def test_amounts_that_no_machine_has_are_refused(amounts):
    with pytest.raises(InvalidRequestError, match=r"^The request "):
        require_valid(Resource(**amounts), "The request")
