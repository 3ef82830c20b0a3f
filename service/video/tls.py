"""Which certificates a camera or a web server may show: the setting `tls_verify`.

FFmpeg does the checking, on the connection that will carry the password. Left alone, FFmpeg 8
checks nothing, and PyAV's build of FFmpeg 9 looks for the trusted certificates only where Red Hat
keeps them. Neither says why it has refused one, so Python shakes hands to find that out.
"""

import os
import re
import socket
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..errors import BadOption

TlsVerify = bool | str | os.PathLike[str]

PORTS = {"https": 443, "rtsps": 322, "rtmps": 443, "tls": 443}
HANDSHAKE_SECONDS = 4
MAX_BYTES = 4 << 20
# Debian's, Red Hat's and SUSE's. On macOS and Windows, FFmpeg asks the system itself.
SYSTEM_STORES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/cert.pem",
    "/etc/ssl/ca-bundle.pem",
)
_PEM = re.compile(r"-----BEGIN CERTIFICATE-----([\w+/=\s]+)-----END CERTIFICATE-----", re.ASCII)
_TRUE, _FALSE = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
_EXPIRED, _WRONG_HOST = (9, 10), (62, 64)  # OpenSSL's codes; its words would repeat the host


@dataclass(frozen=True)
class Trust:
    checks: bool = True
    certificates: tuple[bytes, ...] = field(default=(), repr=False)  # DER; none for the system's

    @property
    def pem(self) -> str:
        return "".join(map(ssl.DER_cert_to_PEM_cert, self.certificates))

    @property
    def setting(self) -> str:
        """A value of `tls_verify` that means the same on a machine without the file."""
        return self.pem or str(self.checks)

    @contextmanager
    def ffmpeg_options(self, address: str) -> Iterator[dict[str, str]]:
        """Also give them for an address without TLS, which may redirect to one with it."""
        if not self.certificates:
            store = _system_store()
            yield {"tls_verify": str(int(self.checks))} | ({"ca_file": store} if store else {})
            return
        with tempfile.TemporaryDirectory(prefix="yoloserve-") as folder:
            (file := Path(folder, "trusted.pem")).write_text(self.pem, "ascii")
            name = self._pinned_name(address)
            yield {"tls_verify": "1", "ca_file": str(file)} | ({"verifyhost": name} if name else {})

    def context(self, address: str) -> ssl.SSLContext:
        """The same checks, for Python's own connections."""
        return self._context(checks_host=not self._pinned_name(address))

    def fault_at(self, address: str) -> str | None:
        """What is wrong with the certificate there, if anything is."""
        try:
            # The host comes last: it is no fault in a certificate that is itself among the trusted.
            _shake_hands(address, self._context(checks_host=False))
            _shake_hands(address, self.context(address))
        except ssl.SSLCertVerificationError as error:
            return fault_of(error)
        except (OSError, ValueError):  # no certificate was seen, so the cause is another
            pass
        return None

    def _pinned_name(self, address: str) -> str | None:
        """The name in the certificate there, if that very certificate is among the trusted.

        A camera's own certificate seldom holds its address. It need not: only the camera has
        the key. FFmpeg always compares a name, so it is told to expect this one.
        """
        if self.certificates:
            with suppress(OSError, ValueError):  # FFmpeg will meet the same fault
                certificate, fields = _shake_hands(address, self._context(checks_host=False))
                if certificate in self.certificates:
                    names = [*fields.get("subjectAltName", ()), *sum(fields["subject"], ())]
                    kinds = ("DNS", "IP Address", "commonName")
                    return next((name for kind, name in names if kind in kinds), None)
        return None

    def _context(self, checks_host: bool) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = self.checks and checks_host
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # a trusted one need not be a root
        context.set_ciphers("DEFAULT:@SECLEVEL=1")  # FFmpeg takes an old camera's short key too
        if not self.checks:
            context.verify_mode = ssl.CERT_NONE
        elif self.certificates or _system_store():
            store = None if self.certificates else _system_store()
            context.load_verify_locations(store, cadata=self.pem or None)
        else:
            context.load_default_certs()
        return context


SYSTEM = Trust()


def names_a_file(value: TlsVerify) -> bool:
    text = str(value).strip()
    return text.lower() not in ("", *_TRUE, *_FALSE) and "-----BEGIN" not in text


def read_trust(value: TlsVerify, setting: str, folder: Path = Path()) -> Trust:
    """From true, false, a file of certificates in `folder`, or such a file's text."""
    text = str(value).strip()
    if text.lower() in _TRUE:
        return SYSTEM
    if text.lower() in _FALSE:
        return Trust(checks=False)
    try:
        if names_a_file(text):
            with (folder / os.path.expanduser(text)).open("rb") as file:
                data = file.read(MAX_BYTES)
        else:
            data = text.encode()
    except OSError as error:
        raise BadOption(
            f"{setting} is true, false or a certificate's file, and {folder / text} cannot be "
            f"read: {error.strerror}"
        ) from None
    try:
        trust = Trust(certificates=_certificates_in(data))
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=trust.pem)
    except (ssl.SSLError, ValueError):
        raise BadOption(
            f"{setting} names no whole certificate; save one as PEM, which starts with "
            "-----BEGIN CERTIFICATE-----, or as DER"
        ) from None
    return trust


def fault_of(error: ssl.SSLCertVerificationError) -> str:
    if error.verify_code in _EXPIRED:
        return "it has expired, or is not valid yet"
    if error.verify_code in _WRONG_HOST:
        return "it is for another host, or for none"
    return error.verify_message


def untrusted(fault: str, setting: str) -> str:
    """The message for a certificate that was refused."""
    return (
        f"the certificate is not trusted ({fault}). To trust a self-signed one, save it and set "
        f"{setting} to its file. With false, none is checked, and anyone in between can read the "
        "password"
    )


def _certificates_in(data: bytes) -> tuple[bytes, ...]:
    """Of PEM, which PowerShell's `>` saves as UTF-16, or else of DER."""
    found = _PEM.findall(data.replace(b"\0", b"").decode("latin-1"))
    blocks = (f"{ssl.PEM_HEADER}\n{text}\n{ssl.PEM_FOOTER}" for text in found)
    return tuple(map(ssl.PEM_cert_to_DER_cert, blocks)) or (data,)


def _system_store() -> str | None:
    """Python's own default will not do: conda's Python has a store apart from the system's."""
    return os.environ.get("SSL_CERT_FILE") or next(filter(os.path.exists, SYSTEM_STORES), None)


def _shake_hands(address: str, context: ssl.SSLContext) -> tuple[bytes | None, dict[str, Any]]:
    """The certificate there, as DER and as fields. Nothing is sent, past the handshake."""
    url = urlsplit(address)
    if url.scheme not in PORTS or not url.hostname:
        raise ValueError("the address has no TLS")
    place = url.hostname, url.port or PORTS[url.scheme]
    with (
        socket.create_connection(place, HANDSHAKE_SECONDS) as plain,
        context.wrap_socket(plain, server_hostname=url.hostname) as connection,
    ):
        return connection.getpeercert(binary_form=True), connection.getpeercert() or {}
