"""Telling a candidate at which turn the agent starts to decay."""

from dataclasses import replace
from typing import TYPE_CHECKING

from papergraft.harness.bundle import Entry

if TYPE_CHECKING:
    from papergraft.flows.stages.s1_audit.stage import Audit


def tuned(entry: Entry, audit: "Audit") -> Entry:
    """With that turn as its `horizon`, if it has such a setting and the config leaves it open."""
    if not (audit.decay.onset and "horizon" in entry.card.settings):
        return entry
    return replace(entry, settings={"horizon": audit.decay.onset, **entry.settings})
