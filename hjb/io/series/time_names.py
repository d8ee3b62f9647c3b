"""Recognition of the column names that denote the time, or a field of it such as the year or the hour."""

import re

# Lower-case names in several languages, separated by "|".
_NAMES_BY_FIELD = {
    "time": "t|time|timestamp|time stamp|elapsed|elapsed time|time elapsed|unix time|hhmm|hhmmss"
    "|zeit|uhrzeit|temps|heure|tiempo|hora|tijd|tid",
    "period": "period|time period|periode|période|periodo",
    "date": "date|datetime|date time|date and time|datum|fecha|dato|observation date|obs date|trade date"
    "|decimal date|decimal year|year month|yearmonth|year quarter|year week|yyyymm|yyyymmdd|日付|日期",
    "year": "year|years|yr|yy|yyyy|fy|fiscal year|calendar year|jahr|année|annee|año|ano|anno|jaar|år|rok|年",
    "half": "half|half year|semester",
    "quarter": "quarter|qtr|q|quartal|trimestre|kwartaal",
    "month": "month|mon|mo|mth|mm|monat|mois|mes|mês|mese|maand|月",
    "week": "week|wk|iso week|week of year|woche|kw|semaine|semana",
    "day": "day|dd|dy|da|day of month|tag|jour|día|dia|giorno|dag|日",
    "day_of_year": "doy|day of year|dayofyear|yday|julian day|jday",
    "hour": "hour|hr|hh|hour ending|stunde",
    "minute": "minute|min|mn",
    "second": "second|sec|ss",
}
_FIELDS_BY_NAME = {name: field for field, names in _NAMES_BY_FIELD.items() for name in names.split("|")}
# A trailing unit or qualifier, as in "time (s)", "time_utc" and "week no".
_UNIT_SUFFIX = re.compile(
    r"\s*[(\[].*[)\]]$|(?<=\w)[ _/](?:s|ms|us|ns|sec|h|utc|gmt|local|no|number|num|name)$"
)
_DECIMAL_COMMA_NAMES = frozenset(
    {"zeit", "datum", "jahr", "quartal", "monat", "woche", "année", "mois", "fecha", "año", "ano", "mes"}
    | {"anno", "mese", "jaar", "maand", "dato", "år", "rok"}
)
_TIME_WORDS = frozenset(
    {"t", "time", "times", "timestamp", "date", "dates", "datetime", "year", "yr", "epoch", "step", "when"}
    | {"seconds", "minutes", "hours", "days", "weeks", "months"}
)


def get_time_field(name: str) -> str | None:
    """Return the field that `name` stands for, such as "time" for "Time (s)" or "year" for "YR", or None."""
    return _FIELDS_BY_NAME.get(" ".join(_split_words(_UNIT_SUFFIX.sub("", name.lower()))))


def is_ambiguous_name(name: str) -> bool:
    """Return whether `name` may denote a measurement instead of a time field.

    Most names of up to two letters may, such as "mm" (millimetres) and "T" (temperature). So may "min"
    (minimum), "tag" (German for day) and "half". Lower-case "t" and "yr" in any case always denote the time.
    """
    if name == "t" or name.lower() == "yr":
        return False
    return len(name) <= 2 or name.lower() in ("min", "tag", "half")


def is_decimal_comma_name(name: str) -> bool:
    """Return whether `name` is a word for the time in a language that uses a decimal comma.

    Such a header suggests that a point separates thousands, so that 1.120 may mean 1120.
    """
    return name.lower() in _DECIMAL_COMMA_NAMES


def has_time_word(name: str) -> bool:
    """Return whether `name` contains a word for the time.

    This is weak evidence of a time column: it holds for "sample_time", but also for "response time".
    """
    spaced_name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)  # splits camel case
    return not _TIME_WORDS.isdisjoint(_split_words(spaced_name.lower()))


def _split_words(name: str) -> list[str]:
    """Return the runs of letters and digits in `name`. An underscore is a separator."""
    return re.findall(r"[^\W_]+", name)
