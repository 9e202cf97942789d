from datetime import UTC, datetime

import pytest

from deciderflow.data.records import Record
from deciderflow.data.tables.cells import moment_of, read_date, read_number, recurs_by_chance
from deciderflow.data.tables.schema import Settler, learn_schema


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.50", "1.234,50", "1 234,5", "1\u202f234,50 €", "$1,234.5", "1'234.50", 1234.5, "1.2345e3"], {1234.5}),
        (["12%", "12 %", "0,12", ".12", "0.120", "12,0%"], {0.12}),
        (["-7", "\u22127", "(7)", "-$7", "$-7", " -7.0 ", -7, -7.0], {-7}),
        (["1,234,567", "1.234.567", "12,34,567"], {1234567}),
        (["1,234", "1.234"], {1.234, 1234}),
        (["", None, "n/a", "-", ".", "1,2,3", "12 kg", "1e999", "--7", True, "9" * 5000, float("inf"), [1]], set()),
    ],
)
def test_numbers(cells, values):
    assert [set(read_number(cell).values()) for cell in cells] == [values] * len(cells)


@pytest.mark.parametrize(
    ("cells", "moments"),
    [
        (["2024-03-25", "25/03/2024", "3/25/24", "25.03.2024", "25 March 2024", "Mar 25th, 2024"], [(3, 25)]),
        (["25-Mar-24", "2024/3/25", "2024年3月25日", "2024-03-25 00:00:00", "3/25/2024 12:00 AM"], [(3, 25)]),
        (["2024-03-25T14:05:00.0Z", "25/Mar/24 2:05 PM", "Mon, 25 Mar 2024 15:35:00 +0130"], [(3, 25, 14, 5)]),
        (["01.02.2024", "45323", "\uff12024-02-01"], [(2, 1)]),
        (["01/02/2024", "1-2-24"], [(2, 1), (1, 2)]),
        (["31/02/2024", "1.2.3", "12 11 2024", "soon", "2024", None], []),
    ],
)
def test_dates(cells, moments):
    expected = {datetime(2024, *moment, tzinfo=UTC) for moment in moments}
    assert [set(map(moment_of, read_date(cell).values())) for cell in cells] == [expected] * len(cells)


def learnt(cells, notes=None):
    states = [{"cell": cell, "text": f"Message {line} is here"} for line, cell in enumerate(cells)]
    return learn_schema([Record(state, [], source="a.csv", line=2 + line) for line, state in enumerate(states)], notes)


def read(schema, cell, beside=()):
    states = [{"cell": other} for other in (cell, *beside)]
    return schema.columns[0].value(Settler(schema, lambda: states)(states[0])["cell"])


@pytest.mark.parametrize(
    ("trained", "cell", "beside", "value"),
    [
        (["0.5", "7"], "1,234", [], 1234),
        (["0,5", "7"], "1,234", [], 1.234),
        (["0.5", "7"], "1,234", ["2,5"], 1.234),
        (["0,5", "7"], "1,234", ["1,000.25"], 1234),
        (["0,5", "7"], 1.234, [], 1.234),
        (["845", "2.500"], "1.234", [], 1234),
        (["1.045", "2.500"], "1.234", [], 1.234),
        (["845", "2500"], "1,234", [], 1234),
        (["13/01/1970"], "01/02/1970", [], 31),
        (["13/01/1970"], "01/02/1970", ["01/13/1970"], 1),
        (["1970-01-13"], "01/02/1970", ["13/01/1970"], 31),
    ],
)
def test_the_file_settles_an_ambiguous_cell_and_then_the_training_data(trained, cell, beside, value):
    assert read(learnt(trained), cell, beside) == value


@pytest.mark.parametrize(("trained", "beside"), [("1970-01-13", []), ("13/01/1970", ["13/01/1970", "01/13/1970"])])
def test_what_nothing_settles_is_refused_with_both_readings(trained, beside):
    with pytest.raises(ValueError, match="'01/02/1970', which could be '1970-02-01' or '1970-01-02'"):
        read(learnt([trained]), "01/02/1970", beside)


def test_an_ambiguous_training_column_is_named_with_its_line():
    assert not learnt(["01/01/2024", "01/02/2024"], notes := []).columns
    assert notes[0].startswith("a.csv, line 3: 'cell' is '01/02/2024', which could be")


def test_each_training_file_has_its_own_style():
    files = {"us.csv": ["01/13/1970", "01/14/1970", "01/02/1970"], "eu.csv": ["13/01/1970", "03/01/1970"]}
    schema = learn_schema([Record({"on": cell}, [], source=name) for name, cells in files.items() for cell in cells])
    assert schema.columns[0].span == "1970-01-02 to 1970-01-14"


def test_texts_stay_text_and_no_category_is_stored():
    assert not learnt(["where is my parcel, please"] * 20).columns
    assert not learn_schema([Record(text, []) for text in ["yes", "no"] * 20]).columns
    schema = learnt(["Acme", "acme ", "Globex"] * 10)
    assert schema.columns[0].describe() == "a category of 2" and "cme" not in schema.to_json()
    assert schema.text({"cell": "Acme", "text": "Hello"}) == "Hello"


@pytest.mark.parametrize(
    ("cell", "fits"),
    [(55, True), (None, True), ("Unknown", True), (70, False), (-1, False), ("soon", False), ("12%", False)],
)
def test_a_cell_must_be_within_reach_of_training(cell, fits):
    assert (not learnt([*range(41), "unknown"]).misfits({"cell": cell})) == fits


def test_only_a_few_small_values_recur_by_chance():
    assert all(map(recurs_by_chance, ["14", {"days": 14, "plan": "Pro Plus"}, {"plan": "pro", "region": "EU"}]))
    texts = ["cancel", {"subject": "Hi", "body": "cancel order"}, {"days": 1, "text": "where is it"}]
    assert not any(map(recurs_by_chance, [*texts, {"amount": "1234.56", "days": 14}]))
