"""UTC offsets and daylight saving changes."""

import numpy as np
import pandas as pd
import pytest

from tests.support.series_files import add_values, assert_dates


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York", "Europe/London", "Australia/Sydney"])
@pytest.mark.parametrize("start", ["2021-03-01", "2021-10-01"])
@pytest.mark.parametrize("step", [1, -1])
def test_local_times_across_a_daylight_saving_change(read_text, zone, start, step):
    dates = pd.date_range(start, periods=40 * 48, freq="30min", tz=zone)
    change = np.flatnonzero(np.diff(dates.tz_localize(None)) != pd.Timedelta("30min"))[0]
    dates = dates[change - 6 : change + 6]

    def format_rows(date_format):
        return "|".join(
            ["time,v", *[f"{date:{date_format}},{row + 0.5}" for row, date in enumerate(dates)][::step]]
        )

    with pytest.raises(ValueError, match=r"daylight saving.*time_zone="):
        read_text(format_rows("%Y-%m-%d %H:%M"))
    assert_dates(read_text(format_rows("%Y-%m-%d %H:%M"), time_zone=zone), dates)
    assert_dates(read_text(format_rows("%Y-%m-%dT%H:%M%z")), dates)
    assert_dates(read_text(format_rows("%a %b %d %H:%M:%S %Z %Y")), dates)
    assert_dates(read_text(format_rows("%d.%m.%y %H.%M %z"), date_format="%d.%m.%y %H.%M %z"), dates)


def test_monthly_dates_with_offsets_count_twelfths_of_a_year(read_text):
    dates = pd.date_range("2020-01-01", periods=5, freq="MS", tz="Asia/Tokyo")
    series = read_text(add_values("date", "|".join(dates.astype(str))))
    np.testing.assert_array_equal(series.t, 2020 + np.arange(5) / 12)
    assert_dates(series, dates)
