"""A stand-in for `nvidia-smi --query-gpu`, for machines with no GPU.

Like the real program, it lists GPUs in the driver's order whatever CUDA's variables say, prints a header unless told
not to, and prints its errors on standard output.
"""

import json
import sys

FIELDS = ("uuid", "pci.bus_id", "name")
"""The order of the values in each GPU of `gpus`."""
NO_DRIVER = (
    "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver. "
    "Make sure that the latest NVIDIA driver is installed and running."
)


def run(arguments, gpus=(), driver=True, warning=None):
    """Returns the lines to print and the exit status."""
    if not driver:
        return [NO_DRIVER, ""], 9
    options = {name: value.split(",") for name, _, value in (argument.partition("=") for argument in arguments)}
    if options.keys() != {"--query-gpu", "--format"} or "csv" not in options["--format"]:
        return ["Invalid combination of input arguments. Please run 'nvidia-smi -h' for help.", ""], 2
    fields = options["--query-gpu"]
    if unknown := [field for field in fields if field not in ("index", *FIELDS)]:
        return [f'Field "{unknown[0]}" is not a valid field to query.', ""], 2
    if not gpus:
        return ["No devices were found"], 6
    rows = [] if "noheader" in options["--format"] else [fields]
    for index, gpu in enumerate(gpus):
        values = dict(zip(FIELDS, gpu, strict=True), index=str(index))
        rows.append([values[field] for field in fields])
    return [*map(", ".join, rows), *filter(None, [warning])], 0


if __name__ == "__main__":
    lines, status = run(sys.argv[2:], **json.loads(sys.argv[1]))
    print(*lines, sep="\n")
    sys.exit(status)
