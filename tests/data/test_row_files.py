import pytest

from deciderflow.data.tables.row_files import safe_cell


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", "  =1", "\uff1d1+1", "-5\n=1"])
def test_a_formula_stays_text(text):
    assert safe_cell(text) == f"'{text}"


@pytest.mark.parametrize(("value", "cell"), [("a=b", "a=b"), (-1.5, "-1.5"), ("+2e3", "+2e3"), (0, "0"), (None, "")])
def test_other_values_are_unchanged(value, cell):
    assert safe_cell(value) == cell
