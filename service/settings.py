"""The options of `serve`. Each is also a variable: `--api-key` is `YOLOSERVE_API_KEY`."""

import os
import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from yoloserve.engines.options import BackendName, Options, Plugins, Precision

from .errors import BadOption
from .hosts import is_loopback, parse_hosts
from .imaging.decode import MAX_PIXELS
from .origins import parse_origins

Preprocess = Literal["auto", "opencv", "gpu", "cuda"]


def split_paths(text: str) -> list[str]:
    """At its commas, but for those in the name of a file or folder that is there."""
    pieces, paths = text.split(","), []
    while pieces:
        ends = range(len(pieces), 1, -1)
        end = next((end for end in ends if os.path.exists(",".join(pieces[:end]).strip())), 1)
        paths.append(",".join(pieces[:end]).strip())
        del pieces[:end]
    return [path for path in paths if path]


def parse_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*(\d{1,6})\s*(?:[xX\u00d7]\s*(\d{1,6})\s*)?", text)):
        raise BadOption(f"--size is {text!r}; write it as WIDTHxHEIGHT, such as 608x416")
    return int(match[1]), int(match[2] or match[1])


def parse_keys(given: list[str] | None) -> list[str] | None:
    """Each text has one key on each line, as a key may hold commas and spaces."""
    if given is None:
        return None
    texts = [text.removeprefix("\ufeff").strip() for text in given]
    if not (texts and all(texts)):  # as from `--api-key "$KEY"`, with KEY not set
        raise ValueError("a key is blank. Give one, or leave this out for a server that needs none")
    return [line.strip() for text in texts for line in text.split("\n") if line.strip()]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="YOLOSERVE_", env_ignore_empty=True, frozen=True)

    model: Annotated[list[str], NoDecode] = []
    cfg: Path | None = None
    names: Path | None = None
    size: str | None = None
    family: str | None = None
    backend: BackendName = "auto"
    precision: Precision = "fp16"
    calibration: Path | None = None
    min_agreement: float | None = Field(None, ge=0, le=1)
    plugins: Plugins = "auto"
    preprocess: Preprocess = "auto"
    max_batch: int | None = Field(None, ge=1, le=256)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=1, le=65535)
    api_key: Annotated[list[str] | None, NoDecode, AfterValidator(parse_keys)] = Field(
        None, repr=False
    )
    admin_key: Annotated[list[str] | None, NoDecode, AfterValidator(parse_keys)] = Field(
        None, repr=False
    )
    allowed_host: Annotated[list[str] | None, NoDecode, AfterValidator(parse_hosts)] = None
    cors_origin: Annotated[list[str], NoDecode, AfterValidator(parse_origins)] = []
    replicas: PositiveInt | None = None
    ray_address: str | None = None
    json_logs: bool = False
    watch: bool = False
    # video/cameras/config.py reads these. In a Serve config, `cameras` may be the file's entries.
    camera: Annotated[list[str] | str, NoDecode] = Field([], repr=False)
    cameras: Annotated[Path | dict[Any, Any] | None, NoDecode] = Field(None, repr=False)
    cameras_file: Path | None = None  # no option: the path, once `cameras` has the file's entries
    camera_tls_verify: bool | str = Field(True, repr=False)
    # server/delivery/addresses.py reads these.
    webhook: Annotated[list[str] | str, NoDecode] = Field([], repr=False)
    webhook_secret: str | None = Field(None, repr=False)
    webhook_tls_verify: bool | str = Field(True, repr=False)
    mqtt: str | None = Field(None, repr=False)
    mqtt_tls_verify: bool | str = Field(True, repr=False)
    store: str | None = Field(None, repr=False, coerce_numbers_to_str=True)
    keep_days: float = Field(90, gt=0, le=36500)

    max_request_mib: PositiveFloat = 128
    max_images: PositiveInt = 64
    max_megapixels: PositiveFloat = MAX_PIXELS / 1e6
    max_queue: PositiveInt | None = None
    deepstack_max_detections: PositiveInt = 300
    hang_seconds: PositiveFloat = 120

    @field_validator("model", mode="before")
    @classmethod
    def _split_models(cls, value: object) -> object:
        return split_paths(value) if isinstance(value, str) else value

    @field_validator("cors_origin", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        """A variable lists several with commas between."""
        if isinstance(value, str):
            return [item.strip() for item in value.split(",") if item.strip()]
        return value

    @field_validator("api_key", "admin_key", "allowed_host", mode="before")
    @classmethod
    def _listed(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @classmethod
    def given(cls, **options: Any) -> "Settings":
        """Options that are None are left to the environment and the defaults."""
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            name, problem = str(error.errors()[0]["loc"][0]), error.errors()[0]["msg"]
            problem = problem.removeprefix("Value error, ")
            option = f"--{name.replace('_', '-')} (YOLOSERVE_{name.upper()})"
            raise BadOption(f"{option}: {problem}") from None

    @property
    def input_size(self) -> tuple[int, int] | None:
        return parse_size(self.size) if self.size else None

    @property
    def max_pixels(self) -> int:
        return round(self.max_megapixels * 1e6)

    @property
    def options(self) -> Options:
        """A default is no choice: it must not override the setting of an `.engine` file."""
        chosen = self.model_fields_set
        return Options(
            precision=self.precision if "precision" in chosen else None,
            plugins=self.plugins if "plugins" in chosen else None,
            max_batch=self.max_batch,
            calibration=self.calibration and self.calibration.absolute(),
            min_agreement=self.min_agreement,
        )

    def with_own_host_allowed(self) -> "Settings":
        """On loopback this turns the check of `Host` on. A replica cannot decide that for itself,
        as under a Serve config it is not `host` that says where the proxy listens."""
        if not (self.allowed_host or is_loopback(self.host)):
            return self
        return self.model_copy(update={"allowed_host": [*(self.allowed_host or ()), self.host]})

    def for_replicas(self) -> dict[str, Any]:
        """What `given` takes to make these settings again, with the same `options`."""
        return self.model_dump() | asdict(self.options)
