"""An asyncio loop on a virtual clock. Its simulated processes can be paused or killed between any two steps."""

import asyncio
import contextvars
import heapq
import itertools

_PROCESS = contextvars.ContextVar("process", default=None)


class Process:
    def __init__(self, loop):
        self.alive, self.paused, self.backlog, self._loop = True, False, [], loop

    def spawn(self, coroutine):
        context = contextvars.Context()
        context.run(_PROCESS.set, self)
        task = self._loop.create_task(coroutine, context=context)
        task.add_done_callback(self._loop.record_failure, context=contextvars.Context())
        return task

    def resume(self):
        self.paused, backlog, self.backlog = False, self.backlog, []
        for handle in backlog:
            self._loop.schedule(self._loop.time(), handle)


class Step:
    def __init__(self, callback, arguments, context):
        self.callback, self.arguments = callback, arguments
        self.context = context or contextvars.copy_context()

    def cancel(self):
        self.callback = None


class VirtualLoop(asyncio.AbstractEventLoop):
    def __init__(self):
        self.failure = None
        self._now, self._steps, self._order = 0.0, [], itertools.count()
        self._processes, self._tasks = [], []

    def process(self):
        self._processes.append(Process(self))
        return self._processes[-1]

    def run(self, main):
        """Run `main`, and raise the first exception of any process. All remaining tasks are then cancelled."""
        asyncio._set_running_loop(self)
        try:
            task = self.process().spawn(main)
            while not task.done() and not self.failure:
                self._step()
            failure = self.failure or task.exception()
            self._unwind()
        finally:
            asyncio._set_running_loop(None)
        if failure:
            raise failure

    def record_failure(self, task):
        if not task.cancelled() and task.exception():
            self.failure = self.failure or task.exception()

    def schedule(self, when, step):
        heapq.heappush(self._steps, (max(when, self._now), next(self._order), step))
        return step

    def _step(self):
        self._now, _, step = heapq.heappop(self._steps)
        process = step.context.get(_PROCESS)
        if process and (process.paused or not process.alive):
            process.backlog.append(step)
        elif step.callback:
            step.context.run(step.callback, *step.arguments)

    def _unwind(self):
        for process in self._processes:
            process.alive = True
            process.resume()
        while tasks := [task for task in self._tasks if not task.done()]:
            for task in tasks:
                task.cancel()
            while self._steps and self._steps[0][0] <= self._now:
                self._step()
        for task in self._tasks:
            self.record_failure(task)

    def time(self):
        return self._now

    def call_at(self, when, callback, *arguments, context=None):
        return self.schedule(when, Step(callback, arguments, context))

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self._now + delay, callback, *arguments, context=context)

    def call_soon(self, callback, *arguments, context=None):
        return self.call_at(self._now, callback, *arguments, context=context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        self._tasks.append(asyncio.Task(coroutine, loop=self, **options))
        return self._tasks[-1]

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        """Ignore errors that nobody awaited, as when the caller was killed first."""
