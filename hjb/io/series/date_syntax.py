"""The syntax of one written date: its day, its clock time and its time zone.

A day is described by a layout, with one symbol for each token: Y for four digits, n for one or two digits, b
for a month's name, Q, W, H or M for the word that marks a quarter, week, half-year or month, and ? for
anything else. For example, "3 Jan 2020" has the layout "nbY", and "2020Q1" has "YQn".
"""

import datetime
import re
from typing import NamedTuple

SECONDS_PER_DAY = 86_400

_MONTH_NAMES = (  # English, German, French, Spanish, Italian, Portuguese and Dutch
    "january januar jänner janvier enero gennaio janeiro januari",
    "february februar février fevrier febrero febbraio fevereiro februari",
    "march märz maerz mrz mars marzo março maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre decembre diciembre dicembre dezembro",
)
_MONTHS_BY_PREFIX = {
    name[:length]: month
    for month, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in range(3, len(name) + 1)
    if name[:length] != "jui"  # juin or juillet
}
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_IGNORED_WORDS = {name[:length] for name in _WEEKDAYS for length in range(3, 10)} | {
    *("st", "nd", "rd", "th", "er", "of", "de", "at", "年", "月", "日", "년", "월", "일")
}
# The word before or after a period's number, with its symbol in a layout.
# "t" is for trimestre, "kw" for Kalenderwoche and "s" for semester.
_PERIOD_SYMBOLS = {
    **dict.fromkeys(("q", "qtr", "quarter", "t"), "Q"),
    **dict.fromkeys(("w", "wk", "week", "kw"), "W"),
    **dict.fromkeys(("h", "s"), "H"),
    "m": "M",
}
_MONTHS_PER_SYMBOL = {"M": 1, "Q": 3, "H": 6}
# The meaning of each token of a layout: Y is the year, m the number of the month or other period, d the day,
# and P the period's symbol.
_FIELDS_BY_LAYOUT = {
    **{"Ynn": "Ymd", "Ybn": "Ymd", "nbY": "dmY", "bnY": "mdY", "nnY": "dmY"},
    **{"Yn": "Ym", "Yb": "Ym", "nY": "mY", "bY": "mY"},
    **{
        layout.replace("P", period): layout.replace("n", "m")
        for period in "QWHM"
        for layout in ("YPn", "PnY")
    },
    **{"nQY": "mPY", "YnQ": "YmP", "nHY": "mPY"},
}
_SHORT_YEAR_LAYOUTS = frozenset({"nnn", "nbn", "bnn", "bn", "nb", "Qnn", "nQn"})
_NUMERIC_DAY = re.compile(r"\d{1,4}([-/._]) ?\d\d?\1 ?\d{1,4}\.?|\d{4}[-/:_]\d\d?|\d\d?[-/]\d{4}")
_TOKEN = re.compile(r"\d+|[^\W\d_]+")
_CLOCK = re.compile(
    r"(?:^|[\s,_]+|(?<=\d)T)(?P<clock>"
    r"\d\d?[:h]\d\d(?::\d\d(?:[.,]\d+)?)?(?i:\s*[ap]\.?m\.?)?|\d\d?\s*(?i:[ap]m)"
    r"|(?<=\dT)(?:\d\d){1,3}(?:\.\d+)?(?!\d)|(?<=\d{4}-\d\d-\d\d )\d\d$)"
    r"\s*(?P<zone>(?:UTC|GMT)?[-+]\d\d?(?::?\d\d)?|Z|[A-Z]{3,4}\b)?"
)
_CLOCK_FIELDS = re.compile(
    r"(?P<hour>\d\d?)[:h]?(?P<minute>\d\d)?:?(?P<second>\d\d)?(?:[.,](?P<fraction>\d+))?"
    r"\s*(?:(?P<meridiem>[ap])\.?m\.?)?",
    re.IGNORECASE,
)
# A label such as 2008-09, 2008/9 or FY2008.
FISCAL_YEAR = re.compile(
    r"(?:FY ?)?(?P<start>\d{4})(?:\s?[-–/]\s?)?(?P<end>\d\d|\d{4}|(?<=/)\d)|FY ?(?P<single>\d{4})",
    re.IGNORECASE,
)
_PERIOD_FIELDS_BY_LAYOUT = {
    "b": "month",
    "Mn": "month",
    "Qn": "quarter",
    "nQ": "quarter",
    "Hn": "half",
    "Wn": "week",
}


class Period(NamedTuple):
    """A period within a year: a key of `FIELD_RANGES`, such as "quarter", and its number from 1."""

    field: str
    number: int


class DayTokens(NamedTuple):
    """The layout of a written day, month, quarter, half-year or week, and the number of each token."""

    layout: str
    numbers: tuple[int, ...]

    @property
    def has_short_year(self) -> bool:
        """Whether the year has no century."""
        return self.layout in _SHORT_YEAR_LAYOUTS

    def convert_to_date(self, *, is_month_first: bool) -> datetime.date | None:
        """Return the period's first day, or None if it does not exist.

        `is_month_first` applies only to a layout such as 01/02/2020.
        """
        if self.layout not in _FIELDS_BY_LAYOUT:
            return None
        field_names = "mdY" if is_month_first and self.layout == "nnY" else _FIELDS_BY_LAYOUT[self.layout]
        fields = dict(zip(field_names, self.numbers, strict=True))
        period = self.layout[field_names.index("P")] if "P" in fields else "M"
        try:
            if period == "W":
                return datetime.date.fromisocalendar(fields["Y"], fields["m"], 1)
            month = (fields["m"] - 1) * _MONTHS_PER_SYMBOL[period] + 1
            return datetime.date(fields["Y"], month, fields.get("d", 1))
        except ValueError:
            return None


def split_date(cell: str) -> tuple[str, str, str]:
    """Return the text of the day, of the clock time and of the time zone. Each may be empty."""
    if (match := _CLOCK.search(cell)) is None:
        return cell, "", ""
    return f"{cell[: match.start()]} {cell[match.end() :]}".strip(), match["clock"], match["zone"] or ""


def tokenize_day(text: str) -> DayTokens:
    """Split the text of a day into tokens, ignoring weekdays and connecting words."""
    if re.fullmatch(r"\d{8}", text):
        return DayTokens("Ynn", (int(text[:4]), int(text[4:6]), int(text[6:])))
    tokens = _TOKEN.findall(text.lower())
    if all(map(str.isdecimal, tokens)) and not _NUMERIC_DAY.fullmatch(text):
        return DayTokens("?", ())
    classified = [_classify_token(token) for token in tokens if token not in _IGNORED_WORDS]
    return DayTokens("".join(symbol for symbol, _ in classified), tuple(number for _, number in classified))


def _classify_token(token: str) -> tuple[str, int]:
    """Return the layout symbol of `token`, and its number, which is 0 if it has none."""
    if token.isdecimal() and len(token) in (1, 2, 4):
        return "Y" if len(token) == 4 else "n", int(token)
    if token in _MONTHS_BY_PREFIX:
        return "b", _MONTHS_BY_PREFIX[token]
    return _PERIOD_SYMBOLS.get(token, "?"), 0


def parse_clock(text: str) -> int | None:
    """Return the microseconds since midnight, up to 24:00, or None if `text` is not a valid clock time."""
    if (match := _CLOCK_FIELDS.fullmatch(text)) is None:
        return None
    hour, minute, second = (int(field or 0) for field in match.group("hour", "minute", "second"))
    if match["meridiem"]:
        if hour > 12:
            return None
        hour = hour % 12 + (12 if match["meridiem"] in "pP" else 0)
    seconds = 3600 * hour + 60 * minute + second
    if minute > 59 or second > 59 or seconds > SECONDS_PER_DAY:
        return None
    return 10**6 * seconds + round(10**6 * float(f"0.{match['fraction'] or 0}"))


def parse_period(cell: str) -> Period | None:
    """Return the period that a label such as "Mar", "M03", "Q1" or "W09" stands for, or None."""
    tokens = tokenize_day(cell)
    field = _PERIOD_FIELDS_BY_LAYOUT.get(tokens.layout)
    return Period(field, max(tokens.numbers)) if field else None  # a period's symbol has the number 0


def is_clock(cell: str) -> bool:
    """Return whether `cell` is written as a clock time with no date."""
    day, clock, _ = split_date(cell)
    return bool(clock) and not day


def is_date(cell: str) -> bool:
    """Return whether `cell` is written as a date, valid or not. Digits alone count as a number."""
    if cell.isdecimal():
        return False
    # A relative date is invalid, but its row must be reported as such and not skipped as a title.
    if cell.lower() in ("today", "now", "yesterday", "tomorrow") or FISCAL_YEAR.fullmatch(cell):
        return True
    day_text, _, _ = split_date(cell)
    tokens = tokenize_day(day_text)
    return tokens.layout in _FIELDS_BY_LAYOUT or tokens.has_short_year
