"""Let the model decode only calls that fit the tool schemas."""

from dataclasses import replace

from papergraft.harness import Card, Offer, Proposal, Setup, Step, Tools

CARD = Card(
    name="schema_grammar",
    slot="tools",
    origin="library",
    paper_id="2310.07075",
    paper_title="Don't Fine-Tune, Decode: Syntax Error-Free Tool Use via Constrained Decoding",
    mechanism="Has the model's server allow only calls to tools that exist, with their own "
    "arguments and values of the right type.",
    departures="The server masks the tokens, through a GBNF grammar or strict function schemas, "
    "in place of the paper's finite-state machine. It does nothing on a server with neither.",
    addresses=("unknown_tool", "invalid_arguments"),
)


class Module:
    def __init__(self, setup: Setup[Tools]) -> None:
        self.inner = setup.inner

    def offer(self, step: Step) -> Offer:
        offer = self.inner.offer(step)
        return replace(offer, constraint=offer.constraint or {})

    def act(self, step: Step) -> Proposal:
        return self.inner.act(step)
