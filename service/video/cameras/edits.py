"""A change of a camera by PUT or DELETE, and which wins: it, or what is *listed* for that camera
by the cameras file and `--camera`.

An edit holds a password only if its request brought one. It refers to a listed one.
"""

import re
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

from ...errors import BadOption
from ...settings import Settings, parse_size
from .. import addresses
from ..addresses import HIDDEN
from ..tls import PORTS, SYSTEM, names_a_file
from .config import CameraConfig, read_camera, values_of
from .variables import has_variable
from .written import written

_VIDEO_DEVICE = re.compile(r"/dev/(video\d+|v4l/by-(id|path)/\w[^/]*)")
_SOURCE = ("url", "tls_verify")


@dataclass(frozen=True, repr=False)
class Edit:
    """It is stored as JSON."""

    settings: dict[str, Any] | None  # as `written` gives them; None for a camera that is deleted
    url: str | None  # None is the listed address, and a login of `***` is the listed login
    listed: dict[str, Any] | None  # what was listed at the time, with no secret

    def after(self, listed: CameraConfig | None) -> "Edit | None":
        """What is left of it now that this is listed, which is the later change if it differs."""
        now, then = summary(listed), self.listed
        if now == then:
            return self
        if now is None:  # it is kept for the camera's return, as a file may be left out by mistake
            return None if self.settings is None else self
        if self.settings is None:
            return None
        if then is None or _but_source(now) != _but_source(then):
            settings = _with_drawn_masks(now, self.settings, then or {})
            return Edit(settings, None, now) if settings else None
        # A new address or certificate is no reason to lose lines.
        trust = {key: value for key, value in now.items() if key == "tls_verify"}
        return Edit(_but_source(self.settings) | trust, None, now)

    def drawn_on(self, size: tuple[int, int]) -> "Edit":
        """Its privacy masks then keep their place, even if the file later gives another `size`."""
        if not self.settings or "privacy_masks" not in self.settings:
            return self
        return replace(self, settings={"size": "{}x{}".format(*size)} | self.settings)

    def require_size(self) -> None:
        """Without one, a `size` that the file gives later would move its privacy masks."""
        settings, listed = self.settings or {}, (self.listed or {}).get("privacy_masks", {})
        masks = settings.get("privacy_masks", {})
        if "size" not in settings and any(masks[name] != listed.get(name) for name in masks):
            raise BadOption(
                "privacy_masks: this address has given no picture yet, so give the size that they "
                'were drawn on, as in "size": "1920x1080"'
            )

    def camera(
        self, name: str, listed: CameraConfig | None, server: Settings
    ) -> CameraConfig | None:
        """Call it on what `after` has left."""
        if self.settings is None or (self.listed and not listed):
            return None
        address = self.url or ""
        if listed and (not address or addresses.login_of(address) == HIDDEN):
            login = addresses.login_of(listed.address)
            address = addresses.with_login(address, login) if address else listed.address
        return read_camera(name, self.settings | {"url": address}, server)


def summary(listed: CameraConfig | None) -> dict[str, Any] | None:
    """A new password leaves it the same."""
    return written(listed) | {"url": listed.redacted_address} if listed else None


def requested_edit(
    name: str,
    body: object,
    current: CameraConfig | None,
    earlier: Edit | None,
    listed: CameraConfig | None,
    server: Settings,
) -> Edit:
    """From a PUT, which can name none of the server's files or variables. Raises BadOption."""
    values = values_of(body)
    if names_a_file(values.get("tls_verify") or ""):
        raise BadOption(
            "a request cannot name a file of the server: give tls_verify as true, false or the "
            "certificate's text, from -----BEGIN CERTIFICATE----- on"
        )
    url = str(values.get("url", "")).strip()
    if has_variable(url):
        raise BadOption(
            "url: ${NAME} is filled in only in the cameras file. Give the value, or leave url out "
            "to keep the address"
        )
    own_url = earlier.url if current and earlier else None
    if current and url in ("", current.redacted_address):
        address, kept = current.address, own_url
    elif current and _keeps_login(url, current.address):
        address = addresses.with_login(url, addresses.login_of(current.address))
        kept = addresses.with_login(url, addresses.login_of(own_url) if own_url else HIDDEN)
    else:
        config = read_camera(name, values | {"url": _whole(url)}, server)
        if config.is_device and not _VIDEO_DEVICE.fullmatch(config.address):
            raise BadOption("url: a device is /dev/video0 or the like, or is in /dev/v4l")
        return Edit(written(config), config.address, summary(listed))
    config = read_camera(name, values | {"url": address}, server)
    _check_trust(current, config)
    return Edit(written(config), kept, summary(listed))


def _keeps_login(url: str, address: str) -> bool:
    """Only for another path of the same scheme, host and port."""
    origin = addresses.origin_of(url)
    return (
        bool(origin and origin == addresses.origin_of(address) and addresses.login_of(address))
        and addresses.login_of(url) in ("", HIDDEN)
        and HIDDEN not in addresses.with_login(url, "")
    )


def _whole(url: str) -> str:
    if not url:
        raise BadOption("a new camera needs a url, such as rtsp://192.168.1.20/stream1")
    if addresses.login_of(url) == HIDDEN or HIDDEN in addresses.with_login(url, ""):
        raise BadOption(
            f"url: write out what {HIDDEN} stands for. A login is kept only for the same scheme, "
            "host and port"
        )
    return url


def _check_trust(before: CameraConfig, after: CameraConfig) -> None:
    """With another certificate trusted, whoever is in between could pass for the camera."""
    is_guarded = before.trust.checks and addresses.scheme_of(before.address) in PORTS
    has_secret = HIDDEN in after.redacted_address
    if is_guarded and has_secret and after.trust not in (before.trust, SYSTEM):
        raise BadOption(
            "tls_verify decides who gets the camera's password, so to change it, give the whole "
            "url again, with that"
        )


def _with_drawn_masks(
    now: dict[str, Any], edited: dict[str, Any], then: dict[str, Any]
) -> dict[str, Any] | None:
    """The listed settings with the privacy masks that a PUT has drawn, if it has drawn any.

    Whoever changes a camera's `fps` in the file does not mean to show what those hide. So one
    gives way only to a listed privacy mask of its name that is new, or has been moved.
    """
    listed, before = now.get("privacy_masks", {}), then.get("privacy_masks", {})
    size, scale = now.get("size", edited.get("size", "")), [1.0, 1.0]
    if "size" in edited:
        scale = [a / b for a, b in zip(parse_size(size), parse_size(edited["size"]), strict=True)]
    drawn = {
        name: [number * factor for number, factor in zip(points, cycle(scale))]
        for name, points in edited.get("privacy_masks", {}).items()
        if points != before.get(name) and listed.get(name) in (None, before.get(name))
    }
    if not drawn:
        return None
    # A mask and a privacy mask cannot share a name.
    masks = {name: points for name, points in now.get("masks", {}).items() if name not in drawn}
    settings = now | {"url": "", "size": size, "masks": masks, "privacy_masks": listed | drawn}
    return {key: value for key, value in settings.items() if value not in ("", {})}


def _but_source(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in _SOURCE}
