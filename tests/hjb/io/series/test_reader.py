"""Each way of saving a series gives the clean series, or an error that names the argument to give."""

import numpy as np
import pandas as pd
import pytest

import hjb
from hjb.io.series.reader import read_series
from tests.support.series_files import NAN, read_contents


def test_reversed_prices_are_sorted_and_report_unit(read_text):
    series = read_text("Date,Close/Last|01/15/2020,$311.34|01/14/2020,$312.68|01/13/2020,$316.96")
    assert list(series.values) == [316.96, 312.68, 311.34]
    assert series.account.endswith("in $")


@pytest.mark.parametrize(
    ("text", "message", "options", "expected"),
    [
        ("1,25|3,50|2,75|4,10", "decimal='comma'", {"decimal": "comma"}, [1.25, 3.5, 2.75, 4.1]),
        (
            "100,25|102,50|107,75|108,10",
            "decimal='comma'",
            {"decimal": "comma"},
            [100.25, 102.5, 107.75, 108.1],
        ),
        ("1,25|3,50|2,75|4,10", "time='column 1'", {"time": 1}, [25, 75, 50, 10]),
        (
            "Jahr\tWert|2000\t1.120|2001\t980|2002\t1.210",
            "decimal='comma'",
            {"decimal": "comma"},
            [1120, 980, 1210],
        ),
        ("Wert|1.121|980|1.213", "decimal='comma'", {"decimal": "comma"}, [1121, 980, 1213]),
        ("Datum\tWert|13.01.2020\t1.120|14.01.2020\t1.210", "decimal=", {"decimal": "point"}, [1.12, 1.21]),
        ("t,x|1,456|2,-999|3,1370", "line 3: '-999'.*missing='-999'", {"missing": -999}, [456, NAN, 1370]),
        ("t,x|1,456|2,-999|3,1370", "missing='none'", {"missing": "none"}, [456, -999, 1370]),
        ("t,x|1,5|2,999.9|3,9999|4,20", "missing=", {"missing": [999.9, "9999"]}, [5, NAN, NAN, 20]),
        ("t,x|1,5|2,-99|3,20", "missing='-99'", {"missing": "-99.0"}, [5, NAN, 20]),
        ("t,x|1,50|2,-1|3,52|4,-1|5,55", "missing='-1'", {"missing": -1}, [50, NAN, 52, NAN, 55]),
        ("Missing: 0|t,x|1,5|2,0|3,2", "missing='0'", {"missing": 0}, [5, NAN, 2]),
        ("t,x|1,M|2,M|3,2|4,3|5,4", "line 2: 'M'.*missing=", {"missing": "M"}, [NAN, NAN, 2, 3, 4]),
        ("month,x|11,1|12,2|1,3|2,4", "line 4: '1'.*time='none'", {"time": "none"}, [1, 2, 3, 4]),
        ("Month,Day,x|5,30,1|5,31,2|6,1,3", "time='none'", {"time": "none", "value": "x"}, [1, 2, 3]),
        ("Year,Month,x|2020,11,1|2020,12,2|2020,1,3", "fiscal year", {"time": "none", "value": 3}, [1, 2, 3]),
        ("yr,x|98,1|99,2|00,3|01,4", "time='none'", {"time": "none"}, [1, 2, 3, 4]),
        ("time,x|22,1|23,2|0,3|1,4", "time='none'", {"time": "none"}, [1, 2, 3, 4]),
        (
            "d,Year,x|31 Dec,2019,1|1 Jan,2020,2",
            "century",
            {"time": "d,Year", "date_format": "%d %b %Y"},
            [1, 2],
        ),
        ("t,x|1,-30|2,-99.9|3,40", "missing='-99.9'", {"missing": -99.9}, [-30, NAN, 40]),
        ("t,x|1,101|2,0|3,102|4,0|5,103", "missing='0'", {"missing": 0}, [101, NAN, 102, NAN, 103]),
        ("time,x|9.30,1|10.00,2|10.30,3|11.00,4", "'%H.%M'", {"date_format": "%H.%M"}, [1, 2, 3, 4]),
        ("month,x|1911,1|1912,2|2001,3|2002,4", "'%y%m'", {"date_format": "%y%m"}, [1, 2, 3, 4]),
        ("Jahr\tWert|2000\t1.120|2001\t1.160", "decimal=", {"decimal": "comma"}, [1120, 1160]),
        ("t,x|1,5|2,-9.99|3,6|4,7", "missing='-9.99'", {"missing": -9.99}, [5, NAN, 6, 7]),
        ("depth,x|0.1,1|0.7,2|2,3", "time='depth'", {"time": "depth"}, [1, 2, 3]),
        ("2019 12 1.5|2020 1 2.5|2019 11 0.5", "time=", {"time": "1,2"}, [0.5, 1.5, 2.5]),
        ("date,x|991230,1|991231,2|101,3|102,4", "'%y%m%d'", {"date_format": "%y%m%d"}, [1, 2, 3, 4]),
        ("time,x|2300,1|2330,2|0000,3|0030,4", "'%H%M'", {"date_format": "%H%M"}, [1, 2, 3, 4]),
        ("date,x|Dec-99,1|Jan-00,2", "two-digit year", {"date_format": "%b-%y"}, [1, 2]),
        ("date,x|01022020,1|02012020,2", "'%d%m%Y'", {"date_format": "%d%m%Y"}, [2, 1]),
        ("d,t,x|01/02/2020,9:00,1|02/01/2020,9:00,2", "'%d/%m/%Y'", {"date_format": "%d/%m/%Y"}, [2, 1]),
        (
            "t,x|201910,1|201911,2|201912,3|201913,4|202001,5",
            "date_format=",
            {"date_format": "none"},
            [1, 2, 3, 4, 5],
        ),
    ],
)
def test_ambiguous_content_error_names_resolving_argument(read_text, text, message, options, expected):
    with pytest.raises(ValueError, match=message):
        read_text(text)
    np.testing.assert_array_equal(read_text(text, **options).values, expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t,x|1,$2|2,€3", "line 3: '€3'"),
        ("t,x|1,1.2M|2,900K", "line 2: '1.2M'"),
        ("t,x|1,5%|2,0.06", "line 3: '0.06'.*no % sign"),
        ("year,month,day,x|2021,2,28,1|2021,2,30,2", "line 3: .* not a valid date"),
        ("year,period,x|2021,M12,1|2021,M13,2", "line 3: 'M13'"),
        ("date,x|20200228,1|20200230,2", "line 3: '20200230'"),
        ("date,x|20200101,1|20200102,1|20200103,1|2020014,2", "line 5: '2020014'"),
        ("date,x|2020-01-01T10:00+09:00,1|2020-01-01T11:00,2", "line 3: .*no time zone"),
        ("date,time,x|2020-01-01,10:00,1|2020-01-01,25:00,2", "line 3: '25:00'"),
        ("date,x|unknown,1|2020-01-02,2|2020-01-03,3", "line 2: 'unknown'"),
        ("t x|1 0.5 3|2 0.7 4", "row labels"),
    ],
)
def test_invalid_cell_is_reported(read_text, text, message):
    with pytest.raises(ValueError, match=message):
        read_text(text)


@pytest.mark.parametrize("seed", range(40))
def test_random_combinations_of_formats_give_the_clean_series(read_text, seed):
    rng = np.random.default_rng(seed)
    formats = {
        "MS": {"Date": "%Y%m", "Month\tYear": "%B\t%Y", "year\tmonth": "%Y\t%m", "x": "%b %Y"},
        "D": {"Date": "%Y%j", "Day\tMonth\tYear": "%d\t%b\t%Y", "x": "%m/%d/%Y", "DATE": "%d%m%Y"},
        "6h": {"x": "%Y%m%d%H", "Date\tTime": "%d.%m.%Y\t%I:%M %p", "date\thour": "%Y%m%d\t%H"},
    }
    frequency = rng.choice(list(formats))
    header = rng.choice(list(formats[frequency]))
    dates = pd.date_range(f"{rng.integers(1950, 2015)}-12-01", periods=rng.integers(60, 400), freq=frequency)
    dates = dates[rng.random(len(dates)) > 0.05]
    values = np.where(rng.random(len(dates)) > 0.05, rng.normal(0, 800, len(dates)).round(2), NAN)
    number_format = rng.choice(["{:.2f}", "${:,.2f}", "{:,.2f} €", "{:.2f}%"])
    marks = str.maketrans(".,", rng.choice([".,", ",.", ", "]))
    missing_marker = rng.choice(["", "NA", "-999999"])
    cells = [
        missing_marker if np.isnan(value) else number_format.format(value).translate(marks)
        for value in values
    ]
    rows = list(map("\t".join, zip(dates.strftime(formats[frequency][header]), cells, strict=True)))
    rows = rng.permutation(rows) if rng.random() < 0.5 else rows
    series = read_text("|".join(["A title", "", f"{header}\tv", *rows]))
    np.testing.assert_array_equal([series.t, series.values], [hjb.Samples(dates, values).t, values])


TIMES = [1871, 1872, 1873, 1874]
VALUES = [1120.5, np.nan, -963, 0.25]


@pytest.mark.parametrize(
    "text",
    [
        "year,flow\n1871,1120.5\n1872,\n1873,-963\n1874,0.25\n",
        "\ufeffyear,flow\r\n1871,1120.5\r\n1872,NA\r\n1873,-963\r\n1874,.25",
        "year;flow\n1871;1.120,5\n1872;#N/A\n1873;−963\n1874;0,25\n",
        "year\tflow\n1871\t1 120,5\n1872\t\n1873\t-963\n1874\t2,5e-1\n",
        'year,flow\n1871,"1,120.5"\n1872\n1873,-963\n1874,0.25\n',
        "year   flow\n1871   1120.5\n1872   nan\n1873   -963\n1874   0.25\n",
        "The Nile, at Aswan\nSource: Cobb,\n\nyear,flow\n\n1871,1120.5\n1872,.\n,\n1873,-963\n1874,0.25\n\n",
        "# a comment\nyear, flow, note\n1874, 0.25, dry\n1873, -963,\n1872, , lost\n1871, 1120.5, wet\n",
        "year,flow\n1871,１１２０．５\n1872,\n1873,-963\n1874,0.25\nTotal,157.75\n",
        "1871,1120.5\n1872,\n1873,-963\n1874,0.25\n",
        ",year,flow\n0,1871,1120.5\n1,1872,\n2,1873,-963\n3,1874,0.25\n",
        "flow,Year,\n1120.5,1871,\n,1872,\n-963,1873,\n0.25,1874,\n",
        "sep=;\ryear;flow\r;-\r1871;1120,5\r1872;<NA>\r1873;(963)\r1874;0,25\r;\rSource: Cobb; A.\r",
        "River,Nile\nRows,4\nyear,flow\n(AD),(m³)\n1871,1120.5\n1872,\n1873,-963\n1874,0.25\nNo data, ever\n",
        "# year flow\n1.871e+03 1.1205e+03\n1.872e+03 nan\n1.873e+03 -9.63e+02\n1.874e+03 2.5e-01\n",
        "# about\n" * 400 + "year|flow\n1871|1'120.5\n1872|\n1873|-963\n1874|0.25\n",
    ],
)
def test_file_layouts_give_clean_series(tmp_path, text):
    series = read_contents(tmp_path, text)
    np.testing.assert_array_equal([series.t, series.values], [TIMES, VALUES])
    assert series.labels.value == ("flow" if "flow" in text else "column 2")


@pytest.mark.parametrize(
    ("text", "message", "options", "values"),
    [
        (
            "d,x\n01/02/2020,1\n02/01/2020,2\n",
            "line 2: '01/02/2020'.*date_format='%m/%d/%Y'",
            {"date_format": "%m/%d/%Y"},
            [1, 2],
        ),
        ("t;x\n1;1,120\n2;963\n", "line 2: '1,120'.*decimal='point'", {"decimal": "."}, [1120, 963]),
        ("t,a,b\n1,2,3\n2,4,5\n", "several columns hold numbers.*value=", {"value": "b"}, [3, 5]),
        ("x\n1,5\n2,25\n", "commas may be part of numbers", {"delimiter": ";"}, [1.5, 2.25]),
        (
            "date,x\n21641,1\n21732,2\n",
            "serial number.*date_format='serial'",
            {"date_format": "serial"},
            [1, 2],
        ),
        ("t,x\n1,2\n2,3\n".encode("utf-16"), "encoding=", {"encoding": "utf-16"}, [2, 3]),
        ("année,x\n1,2\n2,3\n".encode("cp1252"), "UTF-8", {"encoding": "cp1252"}, [2, 3]),
    ],
)
def test_ambiguous_format_error_names_resolving_argument(tmp_path, text, message, options, values):
    with pytest.raises(ValueError, match=message):
        read_contents(tmp_path, text)
    np.testing.assert_array_equal(read_contents(tmp_path, text, **options).values, values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows of numbers"),
        ("t,x\n", "no rows of numbers"),
        ("t,x\n1,2\n2,3\n1,4\n", "line 4 repeats the time '1' of line 2"),
        ("t,x\n1,2x\n2,3\n3,4\n", "line 2: '2x' in the column 'x' is not a number"),
        ("t,x\n1l,2\n2,3\n3,4\n", "line 2: '1l' in the column 't' is not a number"),
        ("t,x\n,2\n2,3\n3,4\n", "line 2 has no time"),
        ("t,x\n1,2\n,3\n3,4\n", "line 3 has no time"),
        ("t,x\n1,2\n2,3\n3,4\n4,5\n5,1,200\n", "line 6 has 3 cells"),
        (
            "t,x\n2020-01-01,2\n2020-13-01,3\n2020-03-01,4\n",
            "line 3: '2020-13-01' .* cannot be read as a date",
        ),
        ("t,x\n1/4/59,2\n1/7/59,3\n", "write years in full"),
        ("year,flow\n1871,\n1872,\n", "'flow' holds only missing values"),
        ("year\n1871\n1872\n", "no column beside the time holds numbers"),
        ("t,x\n1,2\n2,inf\n3,1\n", "line 3: 'inf'"),
        ("t,x\n1,2\n2,1_0\n3,1\n", "line 3: '1_0'"),
        ("t,x\n1,2\n2,1 2\n3,1\n", "line 3: '1 2'"),
        ("x,t\n1,1\n#DIV/0!,2\n3,3\n", "line 3: '#DIV/0!'"),
        ("t,x\n1,2\n2,3\n3,4\nTotal,9\n5,6\n", "line 5: 'Total'.*start the line with #"),
        ('t,x,note\n1,2,\n2,3,"wet\n3,4,', "line 3: .*quote that is not closed"),
        (b"PK\x03\x04\x14\x00", "save it as UTF-8 CSV"),
        ("x\n1\n\n2\n", "line 3 is empty"),
    ],
)
def test_invalid_file_error_names_line(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read_contents(tmp_path, text)


def test_example_series_has_names_and_dates():
    data = read_series("example:us_inflation").data
    assert (data.labels.time, data.labels.value) == ("date", "inflation")
    assert hjb.kalman_filter(hjb.Model(), data.with_noise(1), ["1970-04-01"]).times == [1970.25]
