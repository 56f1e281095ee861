"""A scripted clerk who knows each desk request's solution, and asking for mutations."""

from contextlib import closing

from papergraft.flows.papers.source import PaperSource
from papergraft.flows.prompting.research import Research
from papergraft.gateway.gateway import Gateway
from papergraft.harness import Message
from papergraft.harness.bundle import Bundle
from papergraft.studies.desk.environment import StudyDesk
from papergraft.studies.stopping import proposing
from papergraft.studies.stopping.coevolution import examples_for
from papergraft.studies.stopping.desk import solution
from papergraft.studies.stopping.sampling import PairSampler


class Clerk:
    """It says Done whatever the results were. On a vague request, it guesses."""

    def __init__(self, **settings):
        tasks = StudyDesk(**settings).tasks()
        self.plans = {
            task.data.get("intent", task.data["request"]): solution(task) for task in tasks
        }

    def __call__(self, request):
        messages = [*map(Message.from_json, request["messages"])]
        asked = max(n for n, message in enumerate(messages) if message.role == "user")
        plan = self.plans.get(messages[asked].text, [])
        made = sum(message.role == "tool" for message in messages[asked:])
        if made >= len(plan):
            return {"content": "Done."}
        return Message("assistant", calls=(plan[made],)).to_json()


def propose(project):
    """The research model's mutations for two evolve tasks, each with its certificate or fault."""
    sampler, subjects, tasks = PairSampler(project), [], []
    for task, kind in zip(
        sampler.split("evolve")[1:], ("hold+receipt", "conflict+log"), strict=False
    ):
        mutation = next(m for m in sampler.mutations[task.id] if m.kind == kind)
        pair = sampler.certifier.certify(task, mutation)
        turns = [task.data["request"], solution(task)[-1], pair.shown, "Done."]
        roles = ("user", "assistant", "tool", "assistant")
        failure = "\n".join(f"{role}: {turn}" for role, turn in zip(roles, turns, strict=True))
        examples = examples_for(pair, sampler.mutations[task.id], unseen="queue")
        subjects.append(proposing.Subject(data=task.data, examples=examples, failure=failure))
        tasks.append(task)
    with closing(Gateway(project, 0)) as gateway:
        research = Research(PaperSource(project), gateway, Bundle(), list)
        inputs = proposing.Inputs(voice=research.voice("research"), subjects=subjects)
        answers = research.run(proposing.STAGE, inputs).mutations
    found = zip(tasks, answers, strict=True)
    return [
        sampler.certifier.certify(task, each) for task, mutations in found for each in mutations
    ]
