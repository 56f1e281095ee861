"""The proxy's counters. They are in shared memory, so any process can report for all of them."""

import threading
from bisect import bisect_left
from collections.abc import Collection, Iterator
from ctypes import c_char
from itertools import accumulate
from multiprocessing import RawArray

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from papergraft.apis import APIS
from papergraft.harness.bundle import Bundle
from papergraft.proxy.canary_store import CanaryTrial, Side

COUNTS = {
    "requests": "Requests for a reply.",
    "abstentions": "Replies in which the agent stopped and said why.",
    "fallbacks": "Requests that the baseline answered, as the harness failed.",
    "bypassed": "Requests that no harness can take.",
    "held_streams": "Streams that were held until the harness had finished.",
    "state_misses": "Requests in conversations whose state was unknown.",
    "upstream_errors": "Requests that the provider failed.",
    "disconnects": "Requests whose client left before the end.",
    "input_tokens": "Tokens that the models read.",
    "output_tokens": "Tokens that the models wrote.",
    "reloads": "Times that another harness was taken up.",
    "failed_reloads": "Times that a harness could not be fetched or loaded.",
    "restarts": "Processes that died and were replaced.",
}
MODULE_COUNTS = {
    "steps": "Steps that a harness with this module took.",
    "acted": "Steps on which it changed the request or the reply, or called a model.",
    "unknown_agent": "Steps that it left alone, of an agent that it was not fitted on.",
}
MOST_MODULES = 200  # Over all reloads. Any more are served, but not counted.
DURATIONS = {
    "request_seconds": "From a request's arrival to the end of its reply.",
    "first_event_seconds": "From a request's arrival to the first event of its stream.",
}
BOUNDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
STATUSES = ("2xx", "4xx", "5xx")
_NAMES = [
    *COUNTS,
    "in_flight",
    *(f"module {number} {name}" for number in range(MOST_MODULES) for name in MODULE_COUNTS),
    *(f"{api} {status}" for api in APIS for status in STATUSES),
    *(f"{name} {part}" for name in DURATIONS for part in ("sum", *range(len(BOUNDS) + 1))),
]
_COLUMNS = {name: number for number, name in enumerate(_NAMES)}


class Metrics:
    """Each process writes only its own `row`."""

    def __init__(self, rows: int) -> None:
        self._values, self._lock = RawArray("d", rows * len(_NAMES)), threading.Lock()
        self.row = 0
        # The modules' names, each on a line, in the order of their columns.
        self._modules = RawArray(c_char, 64 * MOST_MODULES)

    def register(self, bundle: Bundle) -> None:
        """Give each module its columns. Only the parent process does this."""
        names = dict.fromkeys([*self._module_names(), *(e.name for e in bundle.entries)])
        self._modules.value = "\n".join([*names][:MOST_MODULES]).encode()

    def _module_names(self) -> list[str]:
        return list(self._modules.value.decode().split())

    def add_for(self, modules: Collection[str], name: str) -> None:
        for number, module in enumerate(self._module_names()):
            if module in modules:
                self.add(f"module {number} {name}")

    def by_module(self) -> dict[str, dict[str, int]]:
        return {
            module: {name: int(self.total(f"module {number} {name}")) for name in MODULE_COUNTS}
            for number, module in enumerate(self._module_names())
        }

    def take_row(self, row: int) -> None:
        """A process that replaces another keeps its counts, but none of its requests."""
        self.row = row
        self._values[row * len(_NAMES) + _COLUMNS["in_flight"]] = 0

    def add(self, name: str, amount: float = 1) -> None:
        with self._lock:
            self._values[self.row * len(_NAMES) + _COLUMNS[name]] += amount

    def time(self, name: str, seconds: float) -> None:
        self.add(f"{name} sum", seconds)
        self.add(f"{name} {bisect_left(BOUNDS, seconds)}")

    def total(self, name: str) -> float:
        return float(sum(self._values[_COLUMNS[name] :: len(_NAMES)]))

    def families(self, harness: str) -> Iterator[Metric]:
        for name, meaning in COUNTS.items():
            yield CounterMetricFamily(f"papergraft_{name}", meaning, self.total(name))
        for name, meaning in MODULE_COUNTS.items():
            family = CounterMetricFamily(f"papergraft_module_{name}", meaning, labels=["module"])
            for module, totals in self.by_module().items():
                family.add_metric([module], totals[name])
            yield family
        yield GaugeMetricFamily("papergraft_in_flight", "Open requests.", self.total("in_flight"))
        serving = GaugeMetricFamily("papergraft_harness_info", "Its hash.", labels=["harness"])
        serving.add_metric([harness], 1)
        yield serving
        ended = CounterMetricFamily("papergraft_replies", "By outcome.", labels=["api", "status"])
        for api in APIS:
            for status in STATUSES:
                ended.add_metric([api, status], self.total(f"{api} {status}"))
        yield ended
        for name, meaning in DURATIONS.items():
            counts = accumulate(self.total(f"{name} {n}") for n in range(len(BOUNDS) + 1))
            buckets = list(zip([*map(str, BOUNDS), "+Inf"], counts, strict=True))
            yield HistogramMetricFamily(
                f"papergraft_{name}", meaning, buckets, self.total(f"{name} sum")
            )


def canary_families(trial: CanaryTrial) -> Iterator[Metric]:
    """As the watcher last read them, and for all replicas together."""
    standing = trial.standing
    for name, meaning, value in [
        ("share", "Of new conversations, on the new harness.", 0 if trial.lost else trial.share),
        ("rolled_back", "1 once it has been rolled back.", bool(trial.lost)),
        ("confirmed", "1 while a gain is shown.", standing.verdict == "better" and not trial.lost),
        ("gain", "The new harness's reward, less the old one's.", standing.gain),
        ("gain_low", "The gain's lower bound.", standing.low),
        ("gain_high", "The gain's upper bound.", standing.high),
    ]:
        if value is not None:
            yield GaugeMetricFamily(f"papergraft_canary_{name}", meaning, value)
    for name in Side.model_fields:
        family = GaugeMetricFamily(f"papergraft_canary_{name}", "By side.", labels=["side"])
        for label, side in (("old", standing.old), ("new", standing.new)):
            if (amount := getattr(side, name)) is not None:
                family.add_metric([label], amount)
        yield family
