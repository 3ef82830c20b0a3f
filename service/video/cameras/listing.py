"""The addresses of `--camera NAME=URL`, and of its variable, which lists several.

No message here repeats an address, or what could be a piece of one: it may hold a password.
"""

import re
from collections.abc import Iterator, Sequence

from ...errors import BadOption

NAME = re.compile(r"\w[\w.-]{0,63}")  # it stands in paths and in the metrics' labels

# A password may hold a comma or a space, so these divide a line only where another camera begins.
_NAMED = r"[\w.-]+\s*=\s*"
_NUMBER = rf"\d{{1,2}}(?:[,\s]*$|[,\s]+{_NAMED})"  # of a device
_NEXT_CAMERA = re.compile(rf"[,\s]+(?={_NAMED}(?:\w+://|/dev/|{_NUMBER}))")
# These could as well be one address as two cameras: `?user=a,channel=2`, and `;b=rtsp://...`.
_IN_DOUBT = re.compile(rf"[?&;][\w.-]+=[^,\s]*,{_NAMED}{_NUMBER}|;\s*{_NAMED}(?:\w+://|/dev/)")


def given_addresses(given: Sequence[str] | str) -> dict[str, str]:
    """By name. Each entry of a list is one camera, whatever it holds. A text is the variable's."""
    addresses: dict[str, str] = {}
    for number, pair in enumerate(_listed_in(given) if isinstance(given, str) else given, 1):
        name, equals, address = (part.strip() for part in pair.partition("="))
        if not equals or not NAME.fullmatch(name):
            raise BadOption(
                f"--camera number {number} does not start with a name of letters, digits, '_', '-' "
                "and '.'; write NAME=URL, such as door=rtsp://192.168.1.20/stream"
            )
        if name in addresses:
            raise BadOption(f"two cameras are called {name}; give each its own name")
        addresses[name] = address
    return addresses


def _listed_in(text: str) -> Iterator[str]:
    """A Secret's text is a file's, which may have a BOM and comments."""
    for number, line in enumerate(text.lstrip("\ufeff").split("\n"), 1):
        if line.lstrip().startswith("#"):
            continue
        if _IN_DOUBT.search(line):
            raise BadOption(
                f"line {number} of YOLOSERVE_CAMERA could be one camera or two, at a ',' or ';'. "
                "If it is two, put a comma and a space between them. If it is one, give it with "
                "--camera or in the cameras file"
            )
        yield from filter(str.strip, _NEXT_CAMERA.split(line))
