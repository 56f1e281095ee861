"""The studies' desk takes the place of the core's, so without their settings it is the same."""

from papergraft.harness import Call, Message
from papergraft.sandbox.environments.desk import Desk
from papergraft.studies.desk.environment import StudyDesk


def played(desk, task, calls):
    session = desk.start(task)
    opening = session.opening()
    results = [session.respond(Message("assistant", calls=(Call(*call),))) for call in calls]
    return opening, results, session.grade()


def test_it_has_the_cores_tasks_results_and_grades():
    core, ours = Desk(seed=3, reserve=True), StudyDesk(seed=3, reserve=True)
    assert core.tasks() == ours.tasks()
    missing = ("cancel_order", {"order_id": 1})
    for task in core.tasks():
        solution = task.data["solution"]
        for calls in (solution, solution[:-1], solution * 3, [missing, missing, *solution]):
            assert played(core, task, calls) == played(ours, task, calls)
