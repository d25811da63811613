from clew.adapters.console.charts import COLOURS, stack, widen_bars


def test_each_band_stands_on_those_before_it():
    chart = stack({"b": [0, 25], "a": [50, 50]}, [100 / 1.06], "vcores")

    assert [(band.name, band.path) for band in chart.bands] == [
        ("a", "M0 100H0V50H100V100Z"),
        ("b", "M0 100H0V50H50V25H100V100Z"),
    ]


def test_small_queues_share_a_colour_and_still_count():
    chart = stack({f"q{size:02}": [size] for size in range(1, 21)}, [210], "vcores")

    assert [band.name for band in chart.bands] == [*(f"q{size}" for size in range(22 - COLOURS, 21)), None]
    assert chart.bands[-1].path == "M0 100H0V5.7H100V100Z"
    assert chart.capacity_path == "M0 5.7H0V5.7H100"


def test_memory_is_ruled_in_round_sizes():
    assert [label for _, label in stack({}, [65536], "memory_mb").lines] == [
        "0",
        "16 GiB",
        "32 GiB",
        "48 GiB",
        "64 GiB",
    ]


def test_a_bar_too_narrow_to_see_is_widened_into_a_lower_neighbour():
    assert widen_bars([0, 10, 10.01, 100], [0, 4, 0]) == [0, 10, 10.5, 100]
    assert widen_bars([0, 10, 10.01, 100], [0, 4, 8]) == [0, 9.51, 10.01, 100]
    assert widen_bars([0, 10, 10.01, 100], [4, 0, 4]) == [0, 10, 10.01, 100]
    assert widen_bars([0, 99.99, 100], [0, 4]) == [0, 99.5, 100]


def test_unlisted_amounts_are_drawn_on_top_and_a_chart_may_end_early():
    chart = stack({"a": [25, 0]}, [100 / 1.06], "vcores", edges=[0, 10, 60], unlisted=[25, 25])

    assert [(band.colour, band.path) for band in chart.bands] == [
        ("c0", "M0 100H0V75H10V100H60V100Z"),
        ("unlisted", "M0 100H0V50H10V75H60V100Z"),
    ]
