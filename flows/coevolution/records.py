"""What the ledger keeps of co-evolution."""

from papergraft.config import Record
from papergraft.sandbox.pairs import Pair


class Batch(Record):
    """The pairs drawn before one generation."""

    pairs: list[Pair]
    failed: int  # How many of their infeasible sides the harness of the time failed.
    admitted: bool
    attempts: int
    proposed: int = 0  # By the research model, certified or not.

    def __str__(self) -> str:
        kinds = ", ".join(sorted({pair.mutation.kind for pair in self.pairs})) or "none left"
        fate = "admitted" if self.admitted else "not admitted"
        said = (
            f"At draw {self.attempts}, the harness failed {self.failed} of {len(self.pairs)} new "
            f"infeasible tasks ({kinds}), so the batch was {fate}."
        )
        if self.proposed:
            written = sum(pair.origin == "model" for pair in self.pairs)
            said += f" It has {written} of the model's {self.proposed} proposals."
        return said
