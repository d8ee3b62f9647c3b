"""Headers of several rows."""

import pytest

from tests.support.series_files import assert_dates


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("Price,Close,High,Volume|Ticker,AAPL,AAPL,AAPL|Date,,,", "Close"),
        ("Price,Close,High,Volume|Ticker,7203,7203,7203|Date,,,", "close"),
        ("Ticker,AAPL,AAPL,AAPL|Price,Close,High,Volume|Date,,,", "Close"),
        ("Price,Close,Close,High|Ticker,AAPL,MSFT,AAPL|Date,,,", "Close AAPL"),
        (",Close,,High|Date,AAPL,MSFT,AAPL", "Close AAPL"),
        ("Prices||Date,Close,High,Volume|UTC,USD,USD,shares", "Close"),
        ("Date,Close,High,Volume|,Last trade,Highest trade,Shares", "Close"),
        ("latitude,longitude,elevation|52.5,13.4,38||Date,Close,High,Volume", "Close"),
        ("January 2020|Date,Close,High,Volume", "Close"),
    ],
)
def test_several_header_rows(read_text, text, value):
    series = read_text(f"{text}|2020-01-02,0.5,3,100|2020-01-03,1.5,3,100|2020-01-06,2.5,3,100", value=value)
    assert_dates(series, ["2020-01-02", "2020-01-03", "2020-01-06"])
    assert (series.labels.time, series.labels.value.lower()) == ("Date", value.lower())
