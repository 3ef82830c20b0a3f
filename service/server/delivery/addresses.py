"""The receivers of `--webhook` and `--mqtt`.

No message here repeats an address: its login, its path and its query may each hold a secret.
"""

import base64
import binascii
import hashlib
import re
import ssl
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlsplit

from ...errors import BadOption
from ...settings import Settings
from ...video import addresses
from ...video.tls import Trust, fault_of, read_trust, untrusted

PORTS = {"webhook": {"http": 80, "https": 443}, "mqtt": {"mqtt": 1883, "mqtts": 8883}}
EXAMPLES = {"webhook": "https://example.com/hook", "mqtt": "mqtt://user:password@192.168.1.5"}
PREFIX = "yoloserve"
MAX_WEBHOOKS = 16


@dataclass(frozen=True)
class Address:
    option: str  # webhook or mqtt
    scheme: str
    host: str
    port: int
    path: str = field(repr=False)  # a webhook's, with its query; or the prefix of MQTT's topics
    user: str = field(repr=False)
    password: str = field(repr=False)
    trust: Trust

    def __str__(self) -> str:
        return f"{self.scheme}://{self._place}"

    @property
    def key(self) -> str:
        """Its name in the store. It stays the same receiver when it gets a password or TLS."""
        port = "" if self.port == PORTS[self.option][self.scheme] else self.port
        digest = hashlib.sha256(repr((self.host, port, self.path)).encode()).hexdigest()
        return f"{self.option}:{digest[:32]}"

    def tls_context(self) -> ssl.SSLContext | None:
        """Make one for each connection, as that may shake hands to see the certificate."""
        return self.trust.context(f"tls://{self._place}") if self.scheme.endswith("s") else None

    def fault(self, error: Exception) -> str:
        """Why a connection to it has failed."""
        if isinstance(error, ssl.SSLCertVerificationError):
            return untrusted(fault_of(error), f"--{self.option}-tls-verify")
        if isinstance(error, TimeoutError):
            return "it has not answered in time"
        return getattr(error, "strerror", None) or str(error)

    @property
    def _place(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def with_receivers_read(settings: Settings) -> Settings:
    """Checked, and with certificates in place of their files' paths, which the hub may lack."""
    webhooks(settings), signing_key(settings), broker(settings)
    trusted = {f"{option}_tls_verify": _trust(settings, option).setting for option in PORTS}
    return settings.model_copy(update=trusted)


def webhooks(settings: Settings) -> list[Address]:
    given = settings.webhook
    if isinstance(given, str):  # the variable's text
        given = [one for line in _lines(given) for one in re.split(r"[,\s]+(?=\w+://)", line)]
    if len(given) > MAX_WEBHOOKS:
        raise BadOption(f"there are {len(given)} webhooks; the limit is {MAX_WEBHOOKS}")
    found: dict[str, Address] = {}
    for number, text in enumerate(given, 1):
        address = _address(text, settings, "webhook", f"--webhook number {number}")
        if found.setdefault(address.key, address) is not address:
            raise BadOption(f"--webhook number {number} repeats an earlier one; leave it out")
    return list(found.values())


def broker(settings: Settings) -> Address | None:
    if settings.mqtt is None:
        return None
    return _address("\n".join(_lines(settings.mqtt)), settings, "mqtt", "--mqtt")


def signing_key(settings: Settings) -> bytes | None:
    """As Standard Webhooks has it, a secret that starts with whsec_ is base64."""
    if settings.webhook_secret is None:
        return None
    text = settings.webhook_secret.removeprefix("\ufeff").strip()
    key = text.encode(errors="surrogateescape")
    if text.startswith("whsec_"):
        digits = key.removeprefix(b"whsec_").rstrip(b"=")
        try:
            key = base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
        except binascii.Error:
            raise BadOption("--webhook-secret starts with whsec_, but no base64 follows") from None
    if not key:
        raise BadOption("--webhook-secret is blank. Give one, or leave it out to sign nothing")
    return key


def _lines(text: str) -> list[str]:
    """A Secret's text is a file's, which may have a BOM and comments."""
    lines = (line.strip() for line in text.removeprefix("\ufeff").split("\n"))
    return [line for line in lines if line and not line.startswith("#")]


def _trust(settings: Settings, option: str) -> Trust:
    return read_trust(getattr(settings, f"{option}_tls_verify"), f"--{option}-tls-verify")


def _address(text: str, settings: Settings, option: str, called: str) -> Address:
    try:
        url = urlsplit(addresses.for_ffmpeg(text.strip()), allow_fragments=option == "webhook")
        port = url.port or PORTS[option][url.scheme]
        host = (url.hostname or "").encode("idna").decode()
        is_sound = url.scheme in PORTS[option] and text.strip().isprintable()
    except (ValueError, KeyError):
        is_sound = False
    if not (is_sound and re.fullmatch(r"[\w.:%-]+", host)):
        raise BadOption(
            f"{called} must be one address that starts with {':// or '.join(PORTS[option])}://, "
            f"such as {EXAMPLES[option]}"
        )
    if "@" in url.path and option == "mqtt":  # `me:12/34@host` reads as the host `me`
        raise BadOption("--mqtt has an @ past its host; in a password, write / as %2F")
    if option == "mqtt":
        path = _prefix(unquote(url.path).strip("/"), url.query)
    else:
        target = (url.path or "/") + (f"?{url.query}" if url.query else "")
        path = quote(target, safe="%/?:@!$&'()*+,;=[]")
    login = unquote(url.username or ""), unquote(url.password or "")
    return Address(option, url.scheme, host, port, path, *login, _trust(settings, option))


def _prefix(path: str, query: str) -> str:
    if query or not re.fullmatch(r"[\w./-]{0,128}", path):
        raise BadOption(
            "the path of --mqtt starts each topic, so it takes only letters, digits, '_', '-', '.' "
            "and '/', as in mqtt://192.168.1.5/shop"
        )
    return path or PREFIX
