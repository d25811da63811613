"""The rows of the comparison, and their targets."""

from benchmarks.table import Ratio, Row


def rows(scale: float) -> list[Row]:
    def of_yarn(times: float) -> list[Ratio]:
        return [Ratio("yarn", times), Ratio("tuned", times)]

    def at_usual_size(bound: float) -> dict[str, float]:
        return {"clew": bound} if scale == 1 else {}

    thousand = round(1_000 * scale)
    large = f"{10 * thousand:,} simulated nodes holding {100 * thousand:,} containers"
    churn = f"Containers granted and released/s, never launched, {thousand:,} simulated nodes, best of three"
    batches = [
        Ratio(peer, times, side, "submissions")
        for side, times in (("clew", 1.5), ("kafka", 1))
        for peer in ("yarn", "tuned")
    ]
    return [
        Row("launch", "Submit to process start, median (ms)", False, of_yarn(1 / 15)),
        Row("submissions", "Durable submissions/s, one to a request", True),
        Row("submissions_cpu", "CPU time of the server's processes for each (µs)"),
        Row("batches", "Durable submissions/s, in batches", True, batches),
        Row("batches_cpu", "CPU time of the server's processes for each (µs)"),
        Row("containers", churn, True, [Ratio("tuned", 1)]),
        Row("containers_cpu", "CPU time of the server's processes for each (µs)"),
        Row(
            "restart",
            f"Restart with {10 * thousand:,} finished and {thousand:,} live applications (s)",
            False,
            of_yarn(0.2),
        ),
        Row("cold_start", "Cold start to a first finished job (s)", False, of_yarn(0.2)),
        Row("idle_memory", "Idle memory of all processes (MB)", False, of_yarn(0.25)),
        Row("large_memory", f"{large}: memory (MB)", bounds=at_usual_size(1_000)),
        Row("query_p99", f"{large}: query p99 (ms)", bounds=at_usual_size(100)),
        Row("list", "Listing applications, whole process (ms)"),
    ]
