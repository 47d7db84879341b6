import pytest
from pydantic import Field

from msvi_core import DataError
from msvi_core.schema import Schema


class Visit(Schema):
    day: float = Field(gt=0, title="Day of the visit")


class Plan(Schema):
    rates: tuple[float, float] = Field(default=(1, 1), title="Daily rates")
    visits: tuple[Visit, ...] = ()


@pytest.mark.parametrize(
    ("values", "message", "labelled_message"),
    [
        ({"rates": [1]}, "rates.1 needs a value.", "Daily rates (entry 2) needs a value."),
        ({"rate": 1}, "rate is not a valid key.", "Rate is not a valid key."),
        (
            {"visits": [{"day": 0}]},
            "visits.0: day must be greater than 0; got 0.",
            "Visits (entry 1): Day of the visit must be greater than 0; got 0.",
        ),
    ],
)
def test_error_names_key_for_python_and_label_for_dashboard(values, message, labelled_message):
    with pytest.raises(DataError, match=message) as raised:
        Plan(**values)
    assert raised.value.labelled_message == labelled_message
