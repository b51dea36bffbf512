"""Works out expectations on the other cores, before anyone asks for them."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Hashable


class Ahead:
    """A task only fills a store. If it fails, whoever needs its result does it again and gets the error."""

    def __init__(self, most_threads: int) -> None:
        self._most, self._lock = most_threads, threading.Lock()
        self._waiting: deque[Callable[[], object]] = deque()
        self._known: set[Hashable] = set()
        self._threads: set[threading.Thread] = set()

    def add(self, key: Hashable, task: Callable[[], object]) -> None:
        """Once for each key. Without threads, the task is dropped."""
        with self._lock:
            if not self._most or key in self._known:
                return
            self._known.add(key)
            self._waiting.append(task)
            if len(self._threads) < self._most:
                self._threads.add(thread := threading.Thread(target=self._work, daemon=True))
                thread.start()

    def close(self) -> None:
        """Waits for the tasks that are under way: the next model's reference may need their memory."""
        with self._lock:
            self._most, threads = 0, list(self._threads)
            self._waiting.clear()
        for thread in threads:
            thread.join()

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._threads.remove(threading.current_thread())
                    return
                task = self._waiting.popleft()
            with contextlib.suppress(Exception):
                task()
