"""Which cameras there are, from `--camera NAME=URL` and `--cameras FILE.yaml`.

No message here repeats an address, or what could be a piece of one: it may hold a password.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ...errors import BadOption
from ...query import (
    CONFIDENCE,
    IOU,
    MAX_DETECTIONS,
    OVERLAP,
    Query,
    class_confidences,
    class_numbers,
    parse_thresholds,
)
from ...settings import Settings, parse_size
from .. import addresses
from ..keys import known_values, nearest_key
from ..network import CAMERA_SCHEMES, WAIT_SECONDS
from ..regions import Regions, counted_classes, parse_regions
from ..tls import Trust, read_trust
from .file import read_cameras_file
from .listing import NAME, given_addresses
from .rules import Rule, parse_rules
from .variables import filled_in

LEAST_FPS = 0.01
NEEDS_A_NAME = "needs a name of 1 to 64 letters, digits, '_', '-' and '.', such as front-door"


class CameraOptions(BaseModel):
    """What the file may give for a camera, beside its address."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True)

    model: str = ""
    confidence: float = CONFIDENCE
    class_confidence: Any = None
    iou: float = IOU
    agnostic: bool = False
    classes: str | list[str] = ""
    max_detections: int = MAX_DETECTIONS
    tile: int | None = None
    overlap: float = OVERLAP
    lines: Any = None
    zones: Any = None
    anchor: str = "centre"
    masks: Any = None
    privacy_masks: Any = None
    alerts: Any = None
    size: str = ""
    fps: float | None = Field(None, ge=LEAST_FPS, allow_inf_nan=False)
    transport: Literal["tcp", "udp"] = "tcp"
    tls_verify: bool | str = ""

    def query_for_all_classes(self) -> Query:
        return Query(
            confidence=self.confidence,
            iou=self.iou,
            max_detections=self.max_detections,
            tile=self.tile,
            overlap=self.overlap,
            agnostic=self.agnostic,
        )


@dataclass(frozen=True)
class CameraConfig:
    name: str
    address: str = field(repr=False)  # as FFmpeg takes it
    options: CameraOptions
    regions: Regions
    size: tuple[int, int] | None  # of the picture that the regions were drawn on
    trust: Trust
    max_pixels: int
    rules: tuple[Rule, ...]
    has_default_model: bool = False  # it names none, and `with_model` has filled it in
    may_lack_masks: bool = False  # its changes by PUT are yet to be read, or cannot be used

    @property
    def is_device(self) -> bool:
        return self.address.startswith("/dev/")

    @property
    def patience(self) -> float:
        """After so many seconds with no frame, it is down."""
        return WAIT_SECONDS + (int(1 / self.options.fps) if self.options.fps else 0)

    @property
    def redacted_address(self) -> str:
        return addresses.redacted(self.address, self.name)

    @property
    def source(self) -> tuple[object, ...]:
        """All that a connection depends on."""
        return self.address, self.options.transport, self.trust, self.max_pixels

    def with_model(self, default: str) -> "CameraConfig":
        """With `default` as its model, unless it names one."""
        options = self.options.model_copy(update={"model": self.options.model or default})
        return replace(self, options=options, has_default_model=not self.options.model)

    def query(self, labels: Sequence[str]) -> Query:
        options = self.options
        query = replace(
            options.query_for_all_classes(),
            classes=class_numbers(options.classes, labels),
            class_confidence=class_confidences(options.class_confidence, labels),
        )
        for region in self.regions.lines + self.regions.zones:
            counted_classes(region, labels, query)  # checks them
        for rule in self.rules:
            rule.watched_labels(self.regions, labels, query)
        return query

    def fault_with(self, labels: Sequence[str]) -> str | None:
        """Why it cannot use a model with these labels."""
        try:
            self.query(labels)
        except BadOption as error:
            return str(error)
        return None


def with_cameras_read(settings: Settings) -> Settings:
    """Checked, and with what the files hold in place of their paths, which other nodes may lack."""
    cameras, entries = configured_cameras(settings), dict(_entries(settings))
    for name, entry in entries.items():
        camera, values = cameras[str(name)], values_of(entry)
        if "tls_verify" in values:
            values["tls_verify"] = camera.trust.setting
        if "url" in values:  # with its variables filled in
            values["url"] = camera.address
        entries[name] = values
    trust = _default_trust(settings).setting
    read: dict[str, Any] = {"cameras": entries, "camera_tls_verify": trust}
    if isinstance(settings.cameras, Path):
        read["cameras_file"] = settings.cameras.absolute()
    return settings.model_copy(update=read)


def configured_cameras(settings: Settings) -> dict[str, CameraConfig]:
    """By name. `--camera` adds a camera, or gives the address of one that the file describes."""
    in_file, given = _entries(settings), given_addresses(settings.camera)
    cameras = {}
    for number, name in enumerate(dict.fromkeys([*in_file, *given]), 1):
        if not NAME.fullmatch(str(name)):
            raise BadOption(f"camera number {number} {NEEDS_A_NAME}")
        try:
            cameras[str(name)] = _camera(str(name), in_file.get(name), given.get(name), settings)
        except BadOption as error:
            raise BadOption(f"camera {name}: {error}") from None
    return cameras


def read_camera(name: str, values: Mapping[str, Any], settings: Settings) -> CameraConfig:
    """One that is not from the file, so that its address has no variables."""
    if not NAME.fullmatch(name):
        raise BadOption(f"a camera {NEEDS_A_NAME}")
    return _camera(name, values, None, settings.model_copy(update={"cameras": None}))


def check_against_models(
    cameras: Iterable[CameraConfig], labels: Mapping[str, Sequence[str]]
) -> None:
    """Raise if a camera names a model or a class that is not there. `labels` are by model."""
    for camera in cameras:
        model = camera.options.model or next(iter(labels))
        if fault := camera.fault_with(labels[model]) if model in labels else _absent(model, labels):
            raise BadOption(f"camera {camera.name}: {fault}")


def _absent(model: str, models: Iterable[str]) -> str:
    nearest = nearest_key(model[:100], model, list(models))
    fix = f"did you mean {nearest}?" if nearest else f"there are {', '.join(models)}"
    return f"there is no model {model[:100]!r}; {fix}"


def _default_trust(settings: Settings) -> Trust:
    return read_trust(settings.camera_tls_verify, "--camera-tls-verify")


def _entries(settings: Settings) -> dict[Any, Any]:
    cameras = settings.cameras
    return read_cameras_file(cameras) if isinstance(cameras, Path) else cameras or {}


def _camera(
    name: str, entry: object, given_address: str | None, settings: Settings
) -> CameraConfig:
    values = values_of(entry)
    if "url" in values and isinstance(settings.cameras, Path):
        values["url"] = filled_in(str(values["url"]))
    if "url" in values and given_address:
        raise BadOption("both the file and --camera give its address; leave one out")
    address = str(values.pop("url", given_address or "")).strip()
    options = _options(values)
    try:
        size = parse_size(options.size) if options.size else None
    except BadOption:
        size = (0, 0)
    if size and not all(size):
        raise BadOption("write size as WIDTHxHEIGHT, such as 1920x1080")
    options.query_for_all_classes()  # checks the numbers; the classes need a model
    parse_thresholds(options.class_confidence)
    regions = parse_regions(
        options.lines, options.zones, options.masks, options.privacy_masks, options.anchor
    )
    if options.tls_verify == "":
        trust = _default_trust(settings)
    else:
        folder = settings.cameras.parent if isinstance(settings.cameras, Path) else Path()
        trust = read_trust(options.tls_verify, "tls_verify", folder)
    max_pixels, rules = settings.max_pixels, parse_rules(options.alerts, regions)
    return CameraConfig(name, _checked(address), options, regions, size, trust, max_pixels, rules)


def values_of(entry: object) -> dict[str, Any]:
    if not isinstance(entry, Mapping | str | int | None):
        raise BadOption("it should be an address, or settings such as `url: rtsp://...`")
    pairs = entry.items() if isinstance(entry, Mapping) else [("url", entry)]
    return known_values(pairs, ["url", *CameraOptions.model_fields])


def _options(values: dict[str, Any]) -> CameraOptions:
    if isinstance(values.get("transport"), str):
        values["transport"] = values["transport"].strip().lower()
    try:
        return CameraOptions.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        raise BadOption(f"{fault['loc'][0]}: {fault['msg']}") from None


def _checked(address: str) -> str:
    if not address:
        raise BadOption("it has no address; give it a url, or add --camera NAME=URL")
    if address.isdecimal():
        return f"/dev/video{address}"
    if address.startswith("/dev/") and address.isprintable():
        return address
    if addresses.scheme_of(address) not in CAMERA_SCHEMES or not address.isprintable():
        raise BadOption(
            "its address must be one line that starts with rtsp://, http://, rtmp:// or the like, "
            "or a device such as /dev/video0. For a file, use `yoloserve track`"
        )
    return addresses.for_ffmpeg(address)
