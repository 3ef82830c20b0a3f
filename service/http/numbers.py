"""A number in a form's field, as a client's locale wrote it, respelled for Python.

Many HTTP libraries format a number for the user's eyes, so 0.5 arrives as `0,5` from a German
computer. What is no number is passed on, for the caller to refuse.
"""

import re
import unicodedata

from ..errors import BadOption

LONGEST = 64  # letters of a number
# Arabic's separators of decimals and of thousands, and the marks of writing direction.
_SIGNS = str.maketrans("\u066b\u066c", ".'", "\u061c\u200e\u200f")
# In thousands, or in India's lakhs: 1.024, 1 024, 1'024, 1,00,000.
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,'\u2019 ])(\d{2,3}\1)*\d{3}")


def plain_decimal(text: str) -> str:
    """No option with decimals reaches 1,000, so a comma in one can only be the decimal sign."""
    return _ascii_digits(text).replace(",", ".")


def plain_integer(name: str, text: str, least: int = 1) -> str:
    """`1,000` may be one or a thousand, unless the option's `least` value rules out the first."""
    text = _ascii_digits(text)
    if re.fullmatch(r"[1-9]\d{0,2}[.,]000", text) and int(text[:-4]) >= least:
        raise BadOption(
            f"{name} is {text}, which is {text[:-4]} in some countries and {text[:-4]}000 in "
            "others; write it with digits alone"
        )
    if grouped := _GROUPED.fullmatch(text):
        return text.replace(grouped[1], "")
    return text.replace(",", ".")  # such as 640,0


def _ascii_digits(text: str) -> str:
    if text.isascii() or len(text) > LONGEST:
        return text
    text = unicodedata.normalize("NFKC", text).translate(_SIGNS)  # also each kind of space
    return "".join(str(unicodedata.decimal(letter, letter)) for letter in text)
