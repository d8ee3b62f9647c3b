"""Times and dates, in one column or in several."""

import re

import numpy as np
import pandas as pd
import pytest

from tests.support.series_files import HOURS, add_values, assert_dates, read_contents

MONTHS = ["2019-10", "2019-11", "2019-12", "2020-01", "2020-02"]
QUARTERS = ["2019-07", "2019-10", "2020-01", "2020-04"]
WEEKS = ["2020-12-21", "2020-12-28", "2021-01-04", "2021-01-11"]
DAYS = ["2019-12-30", "2019-12-31", "2020-01-01", "2020-01-02"]


@pytest.mark.parametrize(
    ("header", "times", "dates"),
    [
        ("Month,Year", "10,2019|11,2019|12,2019|1,2020|2,2020", MONTHS),
        ("YR,MO", "2019,10|2019,11|2019,12|2020,01|2020,02", MONTHS),
        ("Year,Month", "2019,Oct|,Nov|,Dec|2020,Jan|,Feb", MONTHS),
        ("Jahr,Monat", "2019,Oktober|2019,November|2019,Dezember|2020,Januar|2020,Februar", MONTHS),
        ("Series,Year,Period", "A,2019,M10|A,2019,M11|A,2019,M12|A,2020,M01|A,2020,M02", MONTHS),
        (
            "year,month,decimal date",
            "2019,10,2019.8|2019,11,2019.9|2019,12,2019.96|2020,1,2020|2020,2,2020.1",
            MONTHS,
        ),
        ("when", "201910|201911|201912|202001|202002", MONTHS),
        ("date", "201910.0|201911.0|201912.0|202001.0|202002.0", MONTHS),
        ("Date", "2019.1|2019.11|2019.12|2020.01|2020.02", MONTHS),
        ("Date", "2019.10|2019.11|2019.12|2020.1|2020.2", MONTHS),
        ("Monat", "10.2019|11.2019|12.2019|01.2020|02.2020", MONTHS),
        ("period", "102019|112019|122019|12020|22020", MONTHS),
        ("x", "2019M10|2019M11|2019M12|2020M1|2020M2", MONTHS),
        ("x", "oct. 2019|nov. 2019|déc. 2019|janv. 2020|févr. 2020", MONTHS),
        ("x", "2019年10月|2019年11月|2019年12月|2020年1月|2020年2月", MONTHS),
        ("quarter", "20193|20194|20201|20202", QUARTERS),
        ("date", "20193|20194|20201|20202", QUARTERS),
        ("time", "201903|201904|202001|202002", QUARTERS),
        ("time", "2019.3|2019.4|2020.1|2020.2", QUARTERS),
        ("x", "3Q2019|4Q2019|1Q2020|2Q2020", QUARTERS),
        ("x", "2019-Q3|2019 Q4|2020Q1|2020:Q2", QUARTERS),
        ("Year,Quarter", "2019,3|2019,4|2020,1|2020,2", QUARTERS),
        ("Year,Q", "2019,Q3|2019,Q4|2020,Q1|2020,Q2", QUARTERS),
        ("Year,Period", "2019,3|2019,4|2020,1|2020,2", QUARTERS),
        ("x", "2019H2|2020H1|2020H2", ["2019-07", "2020-01", "2020-07"]),
        ("x", "2020-W52|2020-W53|2021-W01|2021-W02", WEEKS),
        ("period", "202052|202053|202101|202102", WEEKS),
        ("year,week", "2020,52|2020,53|2021,1|2021,2", WEEKS),
        ("Day,Month,Year", "30,12,2019|31,12,2019|1,1,2020|2,1,2020", DAYS),
        ("YEAR,DOY", "2019,364|2019,365|2020,1|2020,2", DAYS),
        ("date", "2019364|2019365|2020001|2020002", DAYS),
        ("date", "30122019|31122019|1012020|2012020", DAYS),
        ("date", "12302019|12312019|01012020|01022020", DAYS),
        (
            "Year,Month,Date",
            "2019,12,2019-12-30|2019,12,2019-12-31|2020,1,2020-01-01|2020,1,2020-01-02",
            DAYS,
        ),
        ("Date,Sunrise", "2019-12-30,8:06|2019-12-31,8:06|2020-01-01,8:05|2020-01-02,8:04", DAYS),
        ("x", "Mon 30th Dec 2019|Tue 31st Dec 2019|Wed 1st Jan 2020|Thu 2nd Jan 2020", DAYS),
        ("time", "2020013122|2020013123|2020020100|2020020101", HOURS),
        ("MESS_DATUM", "2020013122|2020013123|2020013124|2020020101", HOURS),
        ("x", "202001312200|202001312300|202002010000|202002010100", HOURS),
        ("x", "20200131220000|20200131230000|20200201000000|20200201010000", HOURS),
        ("x", "20200131T2200|20200131T2300|20200201T0000|20200201T0100", HOURS),
        ("x", "20200131 22:00|20200131 23:00|20200131 24:00|20200201 01:00", HOURS),
        ("x", "2020-01-31 22|2020-01-31 23|2020-02-01 00|2020-02-01 01", HOURS),
        ("Date,Time", "2020-01-31,22:00|2020-01-31,23:00|2020-02-01,00:00|2020-02-01,01:00", HOURS),
        ("Time,Date", "10:00 PM,1/31/2020|11:00 PM,1/31/2020|12:00 AM,2/1/2020|1:00 AM,2/1/2020", HOURS),
        ("Date,Time", "31.01.2020,9.30|31.01.2020,10.00", ["2020-01-31 09:30", "2020-01-31 10:00"]),
        ("Date,Hour", "31.01.2020,9.50|31.01.2020,10.00", ["2020-01-31 09:30", "2020-01-31 10:00"]),
        ("Date,Hour", "2020-01-31,22|2020-01-31,23|2020-01-31,24|2020-02-01,1", HOURS),
        ("YYYYMMDD,HH", "20200131,22|20200131,23|20200201,0|20200201,1", HOURS),
        ("<DATE>,<TIME>", "20200131,220000|20200131,230000|20200201,0|20200201,10000", HOURS),
        ("Date,Time", "2020-01-31,2200|,2300|2020-02-01,0000|,0100", HOURS),
        (
            "Date,Time",
            "31.01.2020,22:00-23:00|31.01.2020,23:00-24:00|01.02.2020,00:00-01:00|01.02.2020,01:00-02:00",
            HOURS,
        ),
        ("YYYY,MM,DD,hh,mm", "2020,1,31,22,0|2020,1,31,23,0|2020,2,1,0,0|2020,2,1,1,0", HOURS),
    ],
)
def test_dates_in_any_form_and_order_give_the_clean_times(read_text, header, times, dates):
    text = add_values(header, times)
    assert_dates(read_text(text), dates)
    if not re.search(r"\|,", times):
        header_row, *rows = text.split("|")
        assert_dates(read_text("|".join([header_row, *rows[::-1]]).replace(",", "\t")), dates)


@pytest.mark.parametrize(
    ("header", "times", "expected"),
    [
        ("year", "2008-09|2009-10|2010-11|2011-12", [2008, 2009, 2010, 2011]),
        ("season", "1998/99|1999/00|2000/01", [1998, 1999, 2000]),
        ("x", "2008–2009|2009–2010", [2008, 2009]),
        ("year", "2008/9|2009/10|2010/11", [2008, 2009, 2010]),
        ("years", "2000-04|2005-09|2010-14", [2000, 2005, 2010]),
        ("x", "FY2008|FY2009|FY2011", [2008, 2009, 2011]),
        ("year", "200809|200910|201011|201112", [2008, 2009, 2010, 2011]),
        ("Vuosi", "1959|1960|1961|1963", [1959, 1960, 1961, 1963]),
        ("year", "1958|1959|2000|2001", [1958, 1959, 2000, 2001]),
        ("t", "2019.1|2019.2|2019.3|2019.4|2019.5", [2019.1, 2019.2, 2019.3, 2019.4, 2019.5]),
        ("t", "2019.1|2020.3|2021.2", [2019.1, 2020.3, 2021.2]),
        ("t", "1601010100|1601010101|1601010102", [1601010100, 1601010101, 1601010102]),
        ("Time (s)", "0.1|0.7|2", [0.1, 0.7, 2]),
        ("sample_time", "0.1|0.7|2", [0.1, 0.7, 2]),
        ("x", "0|0.25|0.5|0.75", [0, 0.25, 0.5, 0.75]),
        ("day", "1|2|5|31", [1, 2, 5, 31]),
    ],
)
def test_numeric_times_are_kept(read_text, header, times, expected):
    np.testing.assert_array_equal(read_text(add_values(header, times)).t, expected)


@pytest.mark.parametrize("step", [1, 5, 10, 250_000])
def test_microseconds_are_evenly_spaced(read_text, step):
    dates = pd.date_range("2024-05-13 10:00", periods=6, freq=f"{step}us")
    for header, date_format in (("time", "%Y-%m-%dT%H:%M:%S.%f"), ("date,time", "%d/%m/%Y,%H:%M:%S.%f")):
        series = read_text(add_values(header, "|".join(dates.strftime(date_format))))
        np.testing.assert_allclose(np.diff(series.t) * 365.2425 * 86_400e6, step, rtol=1e-14)
        np.testing.assert_array_equal(series.labels.calendar.convert_to_dates(series.t), dates)


@pytest.mark.parametrize("word", ["today", "now", "Today"])
@pytest.mark.parametrize("row", [0, 1, 2])
@pytest.mark.parametrize("date_format", [None, "%Y-%m-%d"])
def test_relative_date_is_rejected(read_text, word, row, date_format):
    times = ["2020-01-01", "2020-01-02"]
    times.insert(row, word)
    with pytest.raises(ValueError, match=f"line {row + 2}: '{word}'.*cannot be read as a date"):
        read_text(add_values("d", "|".join(times)), date_format=date_format)


def test_clock_times_continue_past_midnight(read_text):
    series = read_text(add_values("time", "23:00|23:30|00:00|00:30"))
    np.testing.assert_allclose([np.diff(series.t) * 365.2425 * 48, np.diff(series.values)], 1, rtol=1e-7)


@pytest.mark.parametrize(
    "dates",
    [
        "1959-04-01|1959-07-01|1960-01-01",
        "1959-04-01 00:00:00|1959-07-01 00:00:00|1960-01-01 00:00:00",
        "30/04/1959|31/07/1959|31/01/1960",
        "4/15/1959|7/15/1959|1/15/1960",
        "01.04.1959|01.07.1959|01.01.1960",
        "1 Apr 1959|1 Jul 1959|1 Jan 1960",
        '"April 1, 1959"|"July 1, 1959"|"January 1, 1960"',
        "1959Q2|1959Q3|1960Q1",
        "1959-04|1959-07|1960-01",
        "19590401|19590701|19600101",
        "01apr1959|01jul1959|01jan1960",
        "1959 Apr|1959 Jul|1960 Jan",
        "Q2 1959|Q3 1959|Q1 1960",
        '"Wed, 01 Apr 1959"|"Wed, 01 Jul 1959"|"Fri, 01 Jan 1960"',
        "1959-04-01 00:00:00+00:00|1959-07-01 00:00:00+01:00|1960-01-01T00:00:00Z",
    ],
)
def test_monthly_dates_count_twelfths_of_a_year(tmp_path, dates):
    series = read_contents(tmp_path, "date,x\n" + "".join(f"{date},1\n" for date in dates.split("|")))
    np.testing.assert_array_equal(series.t, [1959.25, 1959.5, 1960])


def test_daily_dates_are_evenly_spaced_across_a_leap_year(tmp_path):
    series = read_contents(tmp_path, "date,x\n2020-02-28,1\n2020-02-29,2\n2020-03-01,3\n2021-03-01,4\n")
    np.testing.assert_allclose(np.diff(series.t) * 365.2425, [1, 1, 365])


@pytest.mark.parametrize(
    ("dates", "options"),
    [
        ("13/03/2021 23:00|14/03/2021|14/03/2021 06:30", {}),
        ("3/13/2021 11:00 PM|3/14/2021|3/14/2021 6:30 AM", {}),
        ("2021-03-13T18:00-05:00|2021-03-14T01:00+01:00|2021-03-14T06:30Z", {}),
        ("44268.958333|44269|44269.270833", {"date_format": "serial"}),
    ],
)
def test_times_of_day_are_kept(tmp_path, dates, options):
    series = read_contents(
        tmp_path, "date,x\n" + "".join(f"{date},1\n" for date in dates.split("|")), **options
    )
    expected = np.array(["2021-03-13T23:00", "2021-03-14T00:00", "2021-03-14T06:30"], "M8[us]")
    np.testing.assert_array_equal(series.labels.calendar.convert_to_dates(series.t), expected)


def test_two_digit_years_across_century_pivot_are_rejected(tmp_path):
    with pytest.raises(ValueError, match=r"line 3: '1/4/69'.*either of two centuries"):
        read_contents(tmp_path, "date,x\n1/4/68,1\n1/4/69,2\n", date_format="%d/%m/%y")
