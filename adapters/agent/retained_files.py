"""Files that the node retains but may remove: those of finished containers, and cached shipped files."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from clew.adapters.agent.container_handle import ContainerHandle
from clew.adapters.agent.disk_usage import DiskUsage, tree, usage
from clew.adapters.agent.map_outputs import MapOutputs
from clew.adapters.agent.node_cache import NodeCache
from clew.adapters.agent.reconciler import ContainerKey
from clew.adapters.agent.removal import Removable, remove_trees
from clew.adapters.agent.supervision.messages import ContainerPaths
from clew.adapters.agent.supervision.yarn_launch import SCRATCH_FOLDER
from clew.adapters.agent.work_dir import WorkDir
from clew.core import ids
from clew.core.nodes.protocol import Stream
from clew.core.values.cluster_ids import same_history

_NOTE_FILE = "removed"
_DISK_FULL_NOTE = "The node removed its files, because the disk was nearly full."


class RetainedFiles:
    """Every method may be slow, so none may be called on the agent's event loop. All are thread-safe.

    A container's directory is also the record that it was launched. While the leader may still send orders for a
    container, only its working directory can be removed.
    """

    def __init__(
        self,
        work_dir: WorkDir,
        cache: NodeCache,
        map_outputs: MapOutputs,
        is_live: Callable[[ContainerKey], bool],
        is_acknowledged: Callable[[ContainerKey], bool],
        is_unsaved: Callable[[ContainerKey], bool],
    ) -> None:
        """A container is acknowledged once the leader has recorded its end."""
        self._work_dir = work_dir
        self._cache = cache
        self._map_outputs = map_outputs
        self._is_live = is_live
        self._is_acknowledged = is_acknowledged
        self._is_unsaved = is_unsaved
        self._sizes: dict[str, DiskUsage] = {}
        """Sizes by path. A finished container's files do not change, so they are measured once."""
        self._removing = threading.Lock()

    def oldest_first(self) -> Iterator[Removable]:
        """Cached files come first, since they can be fetched again. Finished containers follow, oldest first.

        Those whose map output a job still needs come after the others, and those with unsaved results come last.
        """
        yield from self._cache.oldest_first()
        ranked = ((self._is_unsaved(key), self._map_outputs.holds(key), ended, key) for ended, key in self._finished())
        for unsaved, _, _, key in sorted(ranked):
            paths, the = self._work_dir.paths(key), "the unsaved" if unsaved else "the"
            size = self._size(paths.work)
            yield Removable(f"{the} files of {key.container_id}", size, partial(self.remove_work, key, _DISK_FULL_NOTE))
            if self._is_acknowledged(key):
                size = self._size(paths.root, skip=os.path.basename(paths.work))
                yield Removable(f"{the} output of {key.container_id}", size, partial(self._remove_all, key))

    def expire(self, ended_before: float) -> None:
        for ended, key in self._finished():
            is_needed = self._is_unsaved(key) or self._map_outputs.holds(key)
            if ended < ended_before and self._is_acknowledged(key) and not is_needed:
                self._remove_all(key)
        self._cache.expire(ended_before)

    def remove_work(self, key: ContainerKey, note: str) -> None:
        """Remove a container's working directory. `note` is shown to anyone who asks for its files later."""
        paths = self._work_dir.paths(key)
        self._remove(paths.work)
        _leave_note(paths, note)

    def remove_map_outputs(self, containers: Iterable[ContainerKey]) -> None:
        """Remove the scratch folders of containers whose application has ended."""
        for paths in map(self._work_dir.paths, containers):
            remove_trees(f"{paths.work}/{SCRATCH_FOLDER}", paths.shuffle_secret)
            self._sizes.pop(paths.work, None)

    def remove_application(self, cluster_id: str, application_id: str, digests: Iterable[str]) -> int:
        """Remove the files and output of an application's finished containers. Returns the bytes freed."""
        freed, cached = 0, list[str]()
        for _, key in self._finished():
            if same_history(key.cluster_id, cluster_id) and ids.application_of(key.container_id) == application_id:
                paths = self._work_dir.paths(key)
                if record := ContainerHandle(key.container_id, paths).record:
                    cached += record.cached
                targets = [paths.work, paths.output(Stream.STDOUT), paths.output(Stream.STDERR)]
                freed += sum(usage(tree(path)).bytes for path in targets)
                if problem := self._remove(*targets):
                    raise OSError(problem)
                self._sizes.pop(paths.root, None)
                _leave_note(paths, "Its files and output were removed with `clew app clean`.")
        return freed + self._cache.remove(digests, cached)

    def _finished(self) -> Iterator[tuple[float, ContainerKey]]:
        """Each finished container, with the time of its end, which is when its state file was last written."""
        for key in self._work_dir.containers():
            paths = self._work_dir.paths(key)
            times = []
            for path in (paths.root, paths.state):
                with suppress(FileNotFoundError):
                    times.append(os.stat(path).st_mtime)
            if times and not self._is_live(key):
                yield min(times), key

    def _size(self, path: str, skip: str | None = None) -> DiskUsage:
        size = self._sizes.get(path)
        if size is None:
            size = self._sizes[path] = usage(tree(path, skip))
        return size

    def _remove_all(self, key: ContainerKey) -> None:
        paths = self._work_dir.paths(key)
        if not self._remove(paths.root):
            self._sizes.pop(paths.root, None)
            self._sizes.pop(paths.work, None)

    def _remove(self, *paths: str) -> str | None:
        """Return an error message if removal failed. The files then count as empty, so they are not chosen again."""
        with self._removing:
            problem = remove_trees(*paths)
        self._sizes[paths[0]] = DiskUsage()
        return problem


def removal_note(paths: ContainerPaths) -> str | None:
    """Why a container's files are gone, if the node removed them and kept its record."""
    try:
        return Path(paths.root, _NOTE_FILE).read_text() or None
    except OSError:
        return None


def _leave_note(paths: ContainerPaths, note: str) -> None:
    with suppress(OSError):
        Path(paths.root, _NOTE_FILE).write_text(note)
