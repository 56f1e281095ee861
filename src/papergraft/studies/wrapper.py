"""The base of the studies' wrappers of environments and sessions."""

from typing import Any


class Wrapper:
    """Whatever a subclass does not define is the inner object's."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)
