"""Tasks and results in workbooks and JSON arrays, and files that are too large to read."""

import gzip
import json
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest

from papergraft.errors import InputError
from papergraft.flows.stats.trials import Trial, read_trials
from papergraft.sandbox.environments import Task
from papergraft.sandbox.tasks.files import read_tasks
from support.projects import as_json

HEADER, SHEET = ["id", "input", "expected"], "xl/worksheets/sheet1.xml"
ROWS = [HEADER, [1, "Say 1", 1], [2, "Say 2", 2]]
TASKS = [Task(n, {"input": f"Say {n}", "expected": n}) for n in "12"]
OBJECTS = [{"id": task.id, **task.data} for task in TASKS]


def workbook(path, hidden=(), **sheets):
    """A cell is a value, or a value and its number format."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for number, row in enumerate(rows, 1):
            for column, given in enumerate(row, 1):
                cell = sheet.cell(number, column, given[0] if isinstance(given, tuple) else given)
                if isinstance(given, tuple):
                    cell.number_format = given[1]
    book.save(path)
    return path


def archive(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, data in members.items():
            file.writestr(name, data)
    return path


def edited(path, old, new):
    """With its first sheet's XML as another program would write it."""
    with zipfile.ZipFile(path) as file:
        members = {name: file.read(name) for name in file.namelist()}
    assert old.encode() in members[SHEET]
    return archive(path, members | {SHEET: members[SHEET].replace(old.encode(), new.encode())})


@pytest.fixture
def file(tmp_path):
    return tmp_path / "tasks"


def test_a_workbook_as_people_lay_it_out(file):
    table = [[None, "Task ID", "Question", "Answer"], [None, *ROWS[1]], [], [None, *ROWS[2]]]
    laid_out = [["Tasks, March"], *[[]] * 30, *table, [None, None, None, None, (None, "0%")]]
    workbook(file, Notes=[["Read me"]], Old=[HEADER, [9, "x", 9]], Tasks=laid_out, hidden=["Old"])
    assert read_tasks(file) == TASKS


def test_a_sheet_that_understates_its_size_is_read_whole(file):
    assert read_tasks(edited(workbook(file, Tasks=ROWS), 'ref="A1:C3"', 'ref="A1:A1"')) == TASKS


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (0, "0"),
        (42.0, "42"),
        (0.1 + 0.2, "0.3"),
        (-1e-7, "-0.0000001"),
        (123456789012345, "123456789012345"),
        ((1234.5, "#,##0.00"), "1234.5"),
        ((0.07, "0%"), "7%"),
        ((1, "0.0%"), "100%"),
        ((7, '0"%"'), "7"),
        ((2134, "00000"), "02134"),
        (False, "FALSE"),
        (date(2026, 2, 1), "2026-02-01"),
        (datetime(2026, 2, 1, 9, 30), "2026-02-01 09:30:00"),
        (time(9, 30), "09:30:00"),
        (timedelta(hours=26, minutes=5), "26:05:00"),
        ("007", "007"),
        ("Two_x000D_\nlines", "Two\nlines"),
    ],
)
def test_a_cell_is_the_text_of_a_clean_csv(file, cell, text):
    [task] = read_tasks(workbook(file, Tasks=[HEADER, ["a", "Say it", cell]]))
    assert task.data["expected"] == text


def test_a_formula_is_its_saved_value(file):
    workbook(file, Tasks=[[*HEADER, "note"], [1, "Say 1", "=3-2", "=T(1)"], ROWS[2]])
    with pytest.raises(InputError, match="sheet 'Tasks': the formula in C2 has no saved value"):
        read_tasks(file)
    edited(file, "<f>3-2</f><v></v>", "<f>3-2</f><v>1</v>")
    assert read_tasks(edited(file, '<c r="D2">', '<c r="D2" t="str">')) == TASKS


def test_results_in_a_workbook_are_compared(tmp_path):
    rewards = [(0.5, "0%"), True, "Pass", "#N/A", 0, None]
    rows = [["Results"], ["ID", "Reward"], *enumerate(rewards)]
    base = workbook(tmp_path / "base.xlsx", Results=rows)
    wanted = [Trial(str(n), "", each) for n, each in enumerate([0.5, 1, 1, None, 0, None])]
    assert read_trials(base) == wanted
    (tmp_path / "new.csv").write_text("id,reward\n" + "".join(f"{n},yes\n" for n in range(6)))
    # The gate takes an unscored trial at its worst for the new harness.
    assert as_json("compare", base, tmp_path / "new.csv")["gain"] == 1.5 / 6


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda f: workbook(f, May=ROWS, June=ROWS), "input on several sheets: 'May', 'June'"),
        (lambda f: workbook(f, Tasks=ROWS[1:]), "no header with input on any sheet"),
        (lambda f: workbook(f, Tasks=[*ROWS, [], [3, "Say 3"]]), "line 5 has no expected"),
        (lambda f: workbook(f, Tasks=[*ROWS, [3, "a", 3, "b"]]), "Give every column a heading"),
        (lambda f: f.write_bytes(workbook(f, Tasks=ROWS).read_bytes()[:-99]), "cut short"),
        (lambda f: edited(workbook(f, Tasks=ROWS), "</sheetData>", ""), "is damaged"),
        (lambda f: edited(workbook(f, Tasks=ROWS), '<row r="3"', '<row r="999999999"'), "576 rows"),
        (lambda f: archive(f, {"xl/workbook.xml": bytes(2**24)}), "unpacks to over 10 MB"),
        (lambda f: f.write_bytes(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"), "old .xls workbook"),
        (lambda f: archive(f, {"content.xml": ""}), "OpenDocument file. Save the table as .xlsx"),
        (lambda f: archive(f, {"tasks.csv": "id"}), "zip archive. Unpack it"),
        (lambda f: f.write_bytes(gzip.compress(b"id")), "compressed.* Unpack it"),
    ],
)
def test_a_workbook_that_cannot_be_read_says_why(file, make, complaint):
    make(file)
    with pytest.raises(InputError, match=complaint):
        read_tasks(file)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(OBJECTS),
        "\ufeff\n" + json.dumps(OBJECTS, indent=2).replace("\n", "\r\n"),
        "\n".join(json.dumps(each, indent=2) for each in OBJECTS),
        "[Draft] Tasks\n" + "\n" * 30 + "id,input,expected\n1,Say 1,1\n2,Say 2,2\n",
        f"id,input,expected{',' * 16_000}\n1,Say 1,1\n2,Say 2,2\n",
    ],
    ids=["array", "indented array", "indented objects", "bracketed title", "empty columns"],
)
def test_other_layouts_give_the_same_tasks(file, text):
    file.write_text(text)
    assert read_tasks(file) == TASKS


def nested(depth):
    return f'{{"input": "a", "expected": {"[" * depth}{"]" * depth}}}'


BAD_TEXTS = {
    "line 7 has no expected": lambda: json.dumps([OBJECTS[0], {"input": "a"}], indent=1),
    "line 1 is not a JSON object": lambda: '[["a", 1]]',
    "ends before its array does": lambda: json.dumps(OBJECTS)[:-1],
    "goes on after its array": lambda: json.dumps(OBJECTS) * 2,
    "has no tasks": lambda: "[]",
    "line 2 is over the limit of 10 MB": lambda: "input,expected\n" + "a," * 6 * 2**20,
    "line 1 is over the limit of 10 MB": lambda: json.dumps({"input": "a" * 11 * 2**20}),
    "line 13 is over the limit": lambda: 'input\n"' + ("a" * 2**20 + "\n") * 11 + '"',
    "has 20,001 columns": lambda: "".join(f"c{n}," for n in range(20_000)) + "input\n",
    "the limit is 2,000": lambda: json.dumps(dict.fromkeys(range(20_000))),
    "limit of 50 levels": lambda: nested(900),
    "is nested over": lambda: nested(100_000),
}


@pytest.mark.parametrize("complaint", BAD_TEXTS)
def test_a_bad_or_outsized_file_is_refused_with_its_cause(file, complaint):
    file.write_text(BAD_TEXTS[complaint]())
    with pytest.raises(InputError, match=complaint):
        read_tasks(file)


def test_a_long_or_nested_task_within_the_limits_is_read(file):
    document = "A clause, and then another; " * 150_000 + "the end."
    for text in (
        f'input,expected\n"{document}",1',
        json.dumps([{"input": document, "expected": 1}]),
    ):
        file.write_text(text)
        assert read_tasks(file)[0].data["input"] == document
    file.write_text(nested(49))
    assert json.dumps(read_tasks(file)[0].data) == nested(49)
