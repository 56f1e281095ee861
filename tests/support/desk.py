"""A scripted clerk at the desk, who knows each request's solution."""

from papergraft.harness import Message
from papergraft.sandbox.environments.desk import Desk
from papergraft.sandbox.environments.desk.mutations import solution


class Clerk:
    """It says Done whatever the results were. On a vague request, it guesses."""

    def __init__(self, **settings):
        tasks = Desk(**settings).tasks()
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
