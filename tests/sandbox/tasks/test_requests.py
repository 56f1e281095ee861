"""One question is one piece of evidence, whoever greets or signs."""

from itertools import product

import pytest

from papergraft.sandbox.environments import Task
from papergraft.sandbox.tasks.loading import assign_splits

QUESTIONS = [
    "How do I reset my password?",
    "Where is my parcel?",
    "Do you ship to Norway?",
    "Do you ship to Sweden?",
]
NAMES = [
    *("Anna", "Bob Smith", "José García", "Mary-Jane O'Neil", "Wei", "Émile", "Dr. Rao", "Tom K."),
    *("Jan van der Berg", "Olga", "Priya Patel", "Will", "Sam", "Mark", "Łukasz"),
]
SHAPES = [
    "{question} Thanks, {name}",
    "{question} thanks, {lower}",
    "{question} - {name}",
    "{question} \N{EM DASH}{name}",
    "{question}\n{name}",
    "{question} ({name})",
    "{question} Regards {name}.",
    "Dear Support Team,\n\n{question}\n\nKind regards,\n{name}\nAcme Ltd\nu{number}@acme.test",
    "Hi, I'm {name}. {question}",
    "Hello! My name is {name} and {question}",
    "{name} here. {question}\n\nSent from my iPhone",
    "Hi {name}, {question}",
    "Hi team - {question} Best wishes from {name}",
    "Good morning, this is {name} from Acme. {question}",
    "{question}\n--\n{name} | Head of Sales | Acme\n+44 20 7946 {number}",
    "{question} Thank you very much, Customer {number}",
    "Order #{number}: {question}",
    "[Ticket {number}] {question}",
    "{question} My order number is A-{number}. Cheers, {name}",
    "{question} (order {number})",
]


def groups(rows):
    tasks = [Task(f"t{number}", row) for number, row in enumerate(rows)]
    shares = {"evolve": 0.3, "search": 0.3, "test": 0}
    return len({task.group for task in assign_splits(tasks, shares)})


@pytest.mark.parametrize("has_answers", [True, False])
@pytest.mark.parametrize("shape", SHAPES)
def test_four_questions_from_fifteen_people_are_four_groups(shape, has_answers):
    rows = [
        {"input": shape.format(question=question, name=name, lower=name.lower(), number=4400 + n)}
        | ({"expected": question} if has_answers else {})
        for question, (n, name) in product(QUESTIONS, enumerate(NAMES))
    ]
    assert groups(rows) == 4


@pytest.mark.parametrize(
    "shape",
    [
        "Send my refund to {name}.",
        "Can you spell this for me? {name}",
        "Write my card to:\n{name}",
        "Say thanks to {name}",
        "Weather - {name}",
        "Cancel order {number}.",
        "Hi, what is 12 + {number}?",
        "Who do I call?\n- Zed\n- {name}",
    ],
)
def test_a_name_or_number_that_is_asked_about_keeps_tasks_apart(shape):
    rows = [{"input": shape.format(name=name, number=4400 + n)} for n, name in enumerate(NAMES)]
    assert groups(rows) == len(NAMES)


def test_an_order_number_counts_if_the_answer_depends_on_it():
    asked = [f"Can I return order {number}?" for number in range(100, 110)]
    assert groups({"input": text, "expected": "yes"} for text in asked) == 1
    assert groups({"input": text, "expected": n % 2} for n, text in enumerate(asked)) == 10
