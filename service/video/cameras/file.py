"""Reads the YAML of `--cameras`. Its messages give a line's number and never its text."""

from pathlib import Path
from typing import Any, ClassVar

import yaml

from ...errors import BadOption
from ..addresses import is_address
from ..keys import nearest_key

VERSION = 1
MAX_BYTES = 1 << 20
FORM = "it should have a line `cameras:`, and below that, indented, each camera's name"
KEPT_TAGS = ("tag:yaml.org,2002:merge", "tag:yaml.org,2002:null")


class _Loader(yaml.SafeLoader):
    """Leaves values as text. YAML would take a camera called `010` for 8, and `no` for false."""

    yaml_implicit_resolvers: ClassVar[dict] = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag in KEPT_TAGS]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        _join_cameras(node)
        _refuse_repeats(node)
        return node


def _join_cameras(node: yaml.MappingNode) -> None:
    """Cameras that are pasted one below the other each bring their line `cameras:`."""
    blocks = {
        key: block
        for key, block in node.value
        if (key.value, key.start_mark.column) == ("cameras", 0) and block.id == "mapping"
    }
    if len(blocks) > 1:
        first, *others = dict.fromkeys(blocks.values())  # an alias gives the same block again
        first.value += [camera for block in others for camera in block.value]
        _refuse_repeats(first)
        del blocks[next(iter(blocks))]
        node.value = [(key, value) for key, value in node.value if key not in blocks]


def _refuse_repeats(node: yaml.MappingNode) -> None:
    """Left alone, the second of two equal keys would silently take the place of the first."""
    lines: dict[str, int] = {}
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode):
            line = key.start_mark.line + 1
            if key.value in lines:
                raise BadOption(f"line {line} repeats a name of line {lines[key.value]}")
            lines[key.value] = line


def read_cameras_file(path: Path) -> dict[str, Any]:
    """Each camera's entry, by name."""
    if not path.exists() and (":/" in str(path) or is_address(str(path))):
        raise BadOption("--cameras takes a YAML file; give an address with --camera NAME=URL")
    try:
        with path.open("rb") as file:
            return _entries(_parse(file.read(MAX_BYTES + 1)))
    except OSError as error:
        raise BadOption(f"cannot read the cameras file {path}: {error.strerror}") from None
    except BadOption as error:
        raise BadOption(f"{path}: {error}") from None


def _parse(data: bytes) -> object:
    if len(data) > MAX_BYTES:
        raise BadOption(f"it is over {MAX_BYTES:,} bytes, the limit for a cameras file")
    try:
        return yaml.load(data, _Loader)
    except yaml.MarkedYAMLError as error:
        where = f"line {error.problem_mark.line + 1}" if error.problem_mark else "it"
        raise BadOption(
            f"{where} is not valid YAML. Use spaces and not tabs or no-break spaces, put one "
            "after each name's colon, and put an address in quotes"
        ) from None
    except yaml.YAMLError:
        raise BadOption("it is not UTF-8 text; save it with the encoding UTF-8") from None
    except RecursionError:
        raise BadOption(f"it is no cameras file; {FORM}") from None


def _entries(document: object) -> dict[str, Any]:
    if not isinstance(document, dict):
        raise BadOption(FORM)
    # As in a Compose file, `x-` marks a place for settings that several cameras merge in.
    parts = {str(key).lower(): value for key, value in document.items()}
    parts = {key: value for key, value in parts.items() if not key.startswith("x-")}
    if parts.pop("version", None) not in (None, str(VERSION)):
        raise BadOption(f"this yoloserve reads `version: {VERSION}` only; upgrade it")
    for key, value in parts.items():
        if key != "cameras" and (nearest := nearest_key(key, value, ["version", "cameras"])):
            raise BadOption(f"the setting {key} is unknown; did you mean {nearest}?")
    if list(parts) != ["cameras"]:
        raise BadOption(f"{FORM}. Only `version` and `cameras` start at the left margin")
    cameras = parts["cameras"] or {}
    if isinstance(cameras, list):
        return _by_name(cameras)
    if not isinstance(cameras, dict):
        raise BadOption(f"{FORM}, with a colon and a space after it")
    return cameras


def _by_name(entries: list) -> dict[str, Any]:
    """The cameras may also be a list, in which each has a `name`."""
    cameras: dict[str, Any] = {}
    for number, entry in enumerate(entries, 1):
        name = entry.get("name") if isinstance(entry, dict) else None
        if not isinstance(name, str) or name in cameras:
            raise BadOption(f"camera number {number} needs a `name` of its own")
        cameras[name] = {key: value for key, value in entry.items() if key != "name"}
    return cameras
