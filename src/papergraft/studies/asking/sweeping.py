"""What [clarification] changes in a sweep: questions cost reward, and a module's fit may fork."""

from typing import TYPE_CHECKING

from papergraft.config import Config
from papergraft.flows.stats.metrics import Objective
from papergraft.studies.asking.forks import ForkingTrainer
from papergraft.studies.asking.settings import clarification

if TYPE_CHECKING:
    from papergraft.flows.sweep.inputs import SweepInputs


def objective(config: Config) -> Objective | None:
    if (asking := clarification(config)) and config.gate.objective in (None, "", "net_reward"):
        return Objective(name="net_reward", range=(-asking.cap * asking.cost, 1))
    return None


def trainer(config: Config) -> type[ForkingTrainer] | None:
    # The user's own agent leads its episodes, so they cannot be started half way.
    return ForkingTrainer if clarification(config) and not config.has_own_loop else None


def extra_episodes(inputs: "SweepInputs") -> int:
    """In each generation, a module that forks is fitted as a candidate and on the finalist."""
    config, entries = inputs.project.config, [*inputs.candidates.values(), *inputs.champion.entries]
    forks = clarification(config) and any(entry.card.refit for entry in entries)
    return 2 * config.fit.forks * inputs.generations.count if forks else 0
