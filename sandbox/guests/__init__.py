"""The programs that run inside sandboxes. Each defines `Guest`, whose methods the host calls.

Nothing here is trusted: a module shares its process with this code and can replace any of it.
"""

from collections.abc import Callable
from typing import Any

Ask = Callable[[str, Any], Any]  # A service of the host and a request, to the answer.
