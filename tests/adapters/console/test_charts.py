from clew.adapters.console.charts import COLOURS, stack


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
    assert chart.ceiling == "M0 5.7H0V5.7H100"


def test_memory_is_ruled_in_round_sizes():
    assert [label for _, label in stack({}, [65536], "memory_mb").lines] == [
        "0",
        "16 GiB",
        "32 GiB",
        "48 GiB",
        "64 GiB",
    ]
