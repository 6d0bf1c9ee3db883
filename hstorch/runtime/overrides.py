"""Changes another library's global settings only while some thread of ours needs that."""

import threading
from typing import Any


class Override:
    """Sets attributes when the first thread enters, and puts them back when the last one leaves."""

    def __init__(self, *changes: tuple[Any, str, Any]) -> None:
        """Each change is an object, the name of its attribute, and our value."""
        self.changes, self.lock, self.users, self.theirs = changes, threading.Lock(), 0, list[Any]()

    def __enter__(self) -> None:
        with self.lock:
            if self.users == 0:
                self.theirs = [getattr(owner, name) for owner, name, _ in self.changes]
                for change in self.changes:
                    setattr(*change)
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if self.users == 0:
                for (owner, name, _), value in zip(self.changes, self.theirs, strict=True):
                    setattr(owner, name, value)
