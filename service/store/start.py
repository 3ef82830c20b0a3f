"""What `serve` does about the store before Ray starts."""

import logging
from contextlib import closing

from ..errors import BadOption
from ..settings import Settings
from .address import default_path, file_of, shown, store_url
from .database import Database, StoreAway, WrongStore

log = logging.getLogger(__name__)

LOCK_SECONDS = 5  # for the processes of a server that has just been killed


def with_store_named(settings: Settings) -> Settings:
    """By a whole path, as Ray's processes have another home folder and working folder."""
    if settings.ray_address and not settings.store:  # the hub may be on another machine
        return settings
    file = file_of(store_url(settings.store, settings.port))
    if file and file == default_path(settings.port) and not file.exists():
        others = sorted(one.name for one in file.parent.glob("store-*.db"))
        if others and (settings.camera or settings.cameras):
            log.warning(
                "this port has no history yet. To go on with another port's, give it as --store: "
                "%s has %s",
                file.parent,
                ", ".join(others[:5]),
            )
    return settings.model_copy(update={"store": str(file)}) if file else settings


def check_store(settings: Settings) -> None:
    """Refuses one that can never be used. One that is only away must not keep cameras waiting."""
    url = store_url(settings.store, settings.port)
    log.info("store %s", shown(url))
    try:
        with closing(Database(url)) as database:
            database.open(LOCK_SECONDS)
    except WrongStore as error:
        raise BadOption(f"cannot use the store {shown(url)}: {error.cause}") from None
    except StoreAway as error:
        log.warning("the store is away, and will be retried: %s", error.cause)
