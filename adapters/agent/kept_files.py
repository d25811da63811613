"""The files that a node keeps and could do without: those of finished containers, and cached shipped files."""

import logging
import os
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from clew.adapters.agent.blob_cache import BlobCache
from clew.adapters.agent.disk_usage import Usage, tree, usage
from clew.adapters.agent.reconciler import ContainerKey
from clew.adapters.agent.supervision.messages import Layout
from clew.adapters.agent.work_dir import WorkDir
from clew.core import ids
from clew.core.nodes.protocol import Stream
from clew.core.values.cluster_ids import same_history

log = logging.getLogger(__name__)

_NOTE = "removed"
_FOR_ROOM = "The node removed its files, because the disk was nearly full."


class Removable(NamedTuple):
    name: str
    usage: Usage
    remove: Callable[[], None]


class KeptFiles:
    """Every call may be slow, so none is for the agent's loop. They may come from several threads.

    A container's directory is also the record that it was launched. So while the leader may still name a container,
    its working directory can be removed, but the rest cannot.
    """

    def __init__(
        self,
        work_dir: WorkDir,
        blobs: BlobCache,
        is_live: Callable[[ContainerKey], bool],
        is_settled: Callable[[ContainerKey], bool],
    ) -> None:
        """A container is settled once the leader has recorded its end."""
        self._work_dir = work_dir
        self._blobs = blobs
        self._is_live = is_live
        self._is_settled = is_settled
        self._sizes: dict[str, Usage] = {}
        """By path. Finished files do not change, so each is measured once."""
        self._removing = threading.Lock()

    def oldest_first(self) -> Iterator[Removable]:
        """Cached files come before all others, since they can be fetched again."""
        for path in self._blobs.unused():
            yield Removable("a cached shipped file", usage(tree(path)), partial(self._blobs.remove, path))
        for _, key in sorted(self._finished()):
            layout = self._work_dir.layout(key)
            size = self._size(layout.work)
            yield Removable(f"the files of {key.container_id}", size, partial(self.remove_work, key, _FOR_ROOM))
            if self._is_settled(key):
                size = self._size(layout.root, skip=os.path.basename(layout.work))
                yield Removable(f"the output of {key.container_id}", size, partial(self._remove_all, key))

    def expire(self, ended_before: float) -> None:
        for ended, key in self._finished():
            if ended < ended_before and self._is_settled(key):
                self._remove_all(key)
        self._blobs.sweep(ended_before)

    def remove_work(self, key: ContainerKey, note: str) -> None:
        """The note is for whoever asks for the files later."""
        layout = self._work_dir.layout(key)
        self._remove(layout.work)
        _leave_note(layout, note)

    def remove_application(self, cluster_id: str, application_id: str, digests: Iterable[str]) -> int:
        """Remove the files and output of an application's finished containers. Gives the bytes freed."""
        freed = 0
        for _, key in self._finished():
            if same_history(key.cluster_id, cluster_id) and ids.application_of(key.container_id) == application_id:
                layout = self._work_dir.layout(key)
                paths = [layout.work, layout.output(Stream.STDOUT), layout.output(Stream.STDERR)]
                freed += sum(usage(tree(path)).bytes for path in paths)
                if problem := self._remove(*paths):
                    raise OSError(problem)
                self._sizes.pop(layout.root, None)
                _leave_note(layout, "Its files and output were removed with `clew app clean`.")
        for path in {*map(self._blobs.path, digests)} & {*self._blobs.unused()}:
            freed += usage(tree(path)).bytes
            self._blobs.remove(path)
        return freed

    def _finished(self) -> Iterator[tuple[float, ContainerKey]]:
        """Each with the time of its end, which is when its progress was last written."""
        for key in self._work_dir.containers():
            layout = self._work_dir.layout(key)
            times = []
            for path in (layout.root, layout.progress):
                with suppress(FileNotFoundError):
                    times.append(os.stat(path).st_mtime)
            if times and not self._is_live(key):
                yield min(times), key

    def _size(self, path: str, skip: str | None = None) -> Usage:
        size = self._sizes.get(path)
        if size is None:
            size = self._sizes[path] = usage(tree(path, skip))
        return size

    def _remove_all(self, key: ContainerKey) -> None:
        layout = self._work_dir.layout(key)
        if not self._remove(layout.root):
            self._sizes.pop(layout.root, None)
            self._sizes.pop(layout.work, None)

    def _remove(self, *paths: str) -> str | None:
        """Gives the problem, if some could not be removed. Those count as empty from now on, not to be chosen again.

        `rm` follows no link, and unlike shutil.rmtree it copes with any depth.
        """
        with self._removing:
            if os.geteuid() != 0:
                unlock = ["find", *paths, "-type", "d", "!", "-perm", "-700", "-exec", "chmod", "u+rwx", "{}", ";"]
                subprocess.run(unlock, env={"PATH": os.defpath}, capture_output=True)
            removal = subprocess.run(["rm", "-rf", *paths], env={"PATH": os.defpath}, capture_output=True)
        self._sizes[paths[0]] = Usage()
        if not removal.returncode:
            return None
        problem = removal.stderr[:500].decode(errors="replace").strip()
        log.warning("Could not remove %s: %s", paths[0], problem)
        return problem or f"rm exited with {removal.returncode}"


def removal_note(layout: Layout) -> str | None:
    """Why a container's files are gone, if the node removed them and kept its record."""
    try:
        return Path(layout.root, _NOTE).read_text() or None
    except OSError:
        return None


def _leave_note(layout: Layout, note: str) -> None:
    with suppress(OSError):
        Path(layout.root, _NOTE).write_text(note)
