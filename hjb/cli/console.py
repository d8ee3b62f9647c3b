"""Console streams on which neither an encoding error nor a closed pipe stops a command."""

import codecs
import errno
import io
import os
import unicodedata
from typing import TextIO

_ERROR_HANDLER = "hjb_transliterate"
_ASCII_SYMBOLS = {
    "±": "+/-",
    "×": "x",
    "−": "-",
    "–": "-",
    "≤": "<=",
    "≥": ">=",
    "→": "->",
    "∞": "inf",
    "√": "sqrt",
}


def _transliterate_character(character: str) -> str:
    """Return an ASCII equivalent, such as "kappa" for κ and "0" for ₀, or else an escape sequence."""
    if character in _ASCII_SYMBOLS:
        return _ASCII_SYMBOLS[character]
    decomposed = unicodedata.normalize("NFKD", character)
    name = unicodedata.name(decomposed[0], "")
    if name.startswith("GREEK") and " LETTER " in name:
        return name.partition(" LETTER ")[2].split()[0].lower()
    return decomposed.encode("ascii", "ignore").decode() or character.encode("unicode_escape").decode()


def _handle_encoding_error(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(map(_transliterate_character, error.object[error.start : error.end])), error.end


codecs.register_error(_ERROR_HANDLER, _handle_encoding_error)


class ConsoleStream(io.TextIOBase):
    """A wrapper that transliterates what `stream` cannot encode, and discards output after a broken pipe."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._stream.encoding or "utf-8"

    def isatty(self) -> bool:
        return self._stream.isatty()

    def fileno(self) -> int:
        return self._stream.fileno()

    def write(self, text: str) -> int:
        encodable = str.encode(text, self.encoding, _ERROR_HANDLER).decode(self.encoding)
        try:
            self._stream.write(encodable)
            self._stream.flush()
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows reports a closed pipe as EINVAL
                raise
            # The interpreter flushes the stream again at exit, which must not fail.
            with open(os.devnull, "wb") as null_device:
                os.dup2(null_device.fileno(), self.fileno())
        return len(text)
