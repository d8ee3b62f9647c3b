"""Formatting of text, numbers and tables as ASCII LaTeX that needs only the package booktabs."""

import math
import unicodedata
from collections.abc import Sequence

_MATH_REPLACEMENTS = {
    "∞": r"\infty", "≤": r"\leq", "≥": r"\geq", "×": r"\times", "−": "-", "±": r"\pm",
    "‖": r"\|", "·": r"\cdot", "√": r"\surd", "≈": r"\approx", "→": r"\to",
    "<": "<", ">": ">", "|": "|", "\\": r"\backslash", "{": r"\{", "}": r"\}", "°": r"^\circ", "µ": r"\mu",
    "λ": r"\lambda", "Λ": r"\Lambda", "ο": "o", "ς": r"\varsigma", "$": r"\$", "£": r"\mathsterling",
    **{letter: "\\" + unicodedata.name(letter).split()[-1].lower() for letter in "αβγδεζηθικμνξπρστυφχψω"},
    **{letter: "\\" + unicodedata.name(letter).split()[-1].title() for letter in "ΓΔΘΞΠΣΦΨΩ"},
    **{symbol: f"^{digit}" for digit, symbol in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{symbol: f"_{digit}" for digit, symbol in enumerate("₀₁₂₃₄₅₆₇₈₉")},
}  # fmt: skip
_TEXT_REPLACEMENTS = {
    "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", '"': r"\texttt{\char34}", "`": r"\`{}",
    "ß": r"\ss{}", "æ": r"\ae{}", "Æ": r"\AE{}", "ø": r"\o{}", "Ø": r"\O{}", "ł": r"\l{}", "Ł": r"\L{}",
    "€": r"\texteuro{}", "–": "--", "—": "---", "’": "'", "…": r"\ldots{}",
    **{symbol: f"\\{symbol}" for symbol in "#%&_"},
    **{symbol: f"{{{symbol}}}" for symbol in "[]*"},  # the `\\` before them would parse them as arguments
    **{symbol: f"{symbol}{{}}" for symbol in "-'"},  # prevents ligatures
    **{symbol: f"${code}$" for symbol, code in _MATH_REPLACEMENTS.items()},
}  # fmt: skip
_ACCENT_COMMANDS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=.\"rHvc", strict=True)
)  # by combining character
_MAX_UNWRAPPED_HEADING_LENGTH = 14


def escape_text(text: str) -> str:
    """Escape any text. A character that the standard fonts lack is written as its code point."""
    return "".join(map(_escape_character, unicodedata.normalize("NFC", " ".join(text.split()))))


def _escape_character(character: str) -> str:
    if character in _TEXT_REPLACEMENTS:
        return _TEXT_REPLACEMENTS[character]
    if character.isascii() and character.isprintable():
        return character
    letter, *accents = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(accents) == 1 and accents[0] in _ACCENT_COMMANDS:
        return f"\\{_ACCENT_COMMANDS[accents[0]]}{{{letter}}}"
    return f"{{[}}U+{ord(character):04X}{{]}}"


def format_heading(text: str) -> str:
    """Format a column heading. A long one is wrapped, so that the table fits the page."""
    if len(text) <= _MAX_UNWRAPPED_HEADING_LENGTH:
        return escape_text(text)
    return rf"\parbox[b]{{6.5em}}{{\raggedright {escape_text(text)}}}"


def format_scientific(value: float) -> str:
    """Format a number with three significant digits and a power of ten."""
    if not math.isfinite(value) or value == 0:
        return format_number(value, "g")
    mantissa, exponent = f"{value:.2e}".split("e")
    return rf"${mantissa}{{\times}}10^{{{int(exponent)}}}$"


def format_number(value: float, format_spec: str) -> str:
    """Format a number by a Python format specification. NaN becomes a dash."""
    if not math.isfinite(value):
        return "--" if math.isnan(value) else r"$\infty$"
    text = format(value, format_spec)
    return format_scientific(value) if "e" in text else f"${text.replace(',', '{,}')}$"


def format_table(caption: str, alignment: str, blocks: Sequence[Sequence[Sequence[str]]]) -> str:
    """Format a booktabs table.

    Args:
        caption: The caption, as plain text.
        alignment: The column specification of the `tabular` environment.
        blocks: Parts of the table that are stacked vertically. Each is a list of columns, and each column is
            its heading followed by its cells, in LaTeX.
    """
    body = "\n    \\midrule[\\heavyrulewidth]\n".join(map(_format_block, blocks))
    return (
        "\\begin{table}\n"
        "  \\centering\\small\\setlength{\\tabcolsep}{4pt}\n"
        f"  \\caption{{{escape_text(caption)}}}\n"
        "  \\smallskip\n"
        f"  \\begin{{tabular}}{{{alignment}}}\n"
        "    \\toprule\n"
        f"{body}\n"
        "    \\bottomrule\n"
        "  \\end{tabular}\n"
        "\\end{table}\n"
    )


def _format_block(columns: Sequence[Sequence[str]]) -> str:
    heading, *rows = ("    " + " & ".join(row) + r" \\" for row in zip(*columns, strict=True))
    return "\n".join([heading, r"    \midrule", *rows])
