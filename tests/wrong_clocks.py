"""A wall clock that a test can set for real processes, through libfaketime. Their monotonic clocks are unaffected."""

from pathlib import Path

from tests.shared_data import unavailable

# libfaketime 0.9.10 shifts the deadline of a sleep on the monotonic clock, so `time.sleep` fails with EINVAL.
_SLEEP_BY_SELECT = "import select, time\ntime.sleep = lambda seconds: select.select([], [], [], seconds)\n"


class WrongClock:
    """Give `env` to each process that should have this clock."""

    def __init__(self, folder, offset="+0"):
        library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
        if library is None:
            unavailable("libfaketime is not installed. Install the package faketime.")
        folder.mkdir(parents=True)
        (folder / "sitecustomize.py").write_text(_SLEEP_BY_SELECT)
        self._file = folder / "offset"
        self.set(offset)
        self.env = {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            # With this workaround on, a thread that waits for the interpreter's lock spins.
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "PYTHONPATH": str(folder),
        }

    def set(self, offset):
        """Set the offset from the real time, such as "+31d" or "-2h"."""
        draft = self._file.with_suffix(".new")
        draft.write_text(offset)
        draft.replace(self._file)
