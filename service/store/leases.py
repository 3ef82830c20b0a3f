"""Which server counts each camera, where several share a store, as in a chart's update.

A lease is free, or has a holder. A newer server asks for it, and the holder hands it over once the
camera's last records are stored. A holder is dead once this server has itself seen its heartbeat
stand still, so the servers' clocks need not agree, and an outage of the store makes nobody dead.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import delete, select, update

from . import schema
from .database import upsert
from .transaction import Transaction

DEAD_SECONDS = 10.0
# A lease that nobody else wants is left for this long to a holder that may only be cut off.
UNWANTED_SECONDS = 24 * 3600
DIED = "its server has ended without notice"


@dataclass(frozen=True)
class LeaseState:
    held: frozenset[str] = frozenset()  # this server's to use
    elsewhere: frozenset[str] = frozenset()  # another's, or about to be
    is_decided: bool = False  # each of those has a holder that is known to be alive


class LeaseTable:
    def __init__(self, server: str) -> None:
        self._server = server
        self._heartbeats: dict[str, tuple[float, float]] = {}  # and since when each has stood
        self._has_beaten: set[str] = set()

    def forget(self) -> None:
        """The store was away, so the others had no chance to write."""
        self._heartbeats.clear()
        self._has_beaten.clear()

    def renew(
        self, transaction: Transaction, wanted: Collection[str], is_alone: bool
    ) -> LeaseState:
        """Takes those that are free or a dead server's, and asks for those of an older one."""
        connection, me = transaction.connection, self._server
        servers = {row.name: row for row in connection.execute(select(schema.servers))}
        alive = {
            name
            for name, row in servers.items()
            if name == me or (not is_alone and self._is_alive(name, row.heartbeat))
        }
        leases = {row.name: row for row in connection.execute(select(schema.leases))}
        for name, lease in list(leases.items()):
            holder = servers.get(lease.holder)
            is_old = is_alone or not holder or time.time() - holder.heartbeat > UNWANTED_SECONDS
            if lease.holder not in alive and (name in wanted or is_old):
                transaction.ledgers([name])[name].abandon(DIED)
                connection.execute(delete(schema.leases).where(schema.leases.c.name == name))
                del leases[name]
        held, changes, is_decided = set(), [], True
        for name in wanted:
            if name not in leases:
                changes.append({"name": name, "holder": me, "successor": None})
                held.add(name)
                if not is_alone:
                    transaction.ledgers([name])[name].change_server(time.time())
                continue
            _, holder, successor = leases[name]
            if holder == me:
                held |= set() if successor in alive else {name}
                continue
            is_decided &= holder in self._has_beaten
            if servers[me].started > servers[successor if successor in alive else holder].started:
                changes.append({"name": name, "holder": holder, "successor": me})
        upsert(connection, schema.leases, changes)
        return LeaseState(frozenset(held), frozenset(wanted) - held, is_decided)

    def release(self, transaction: Transaction, kept: Collection[str]) -> bool:
        """All others of this server's that no host is still reading. Says if any is left."""
        table, execute = schema.leases, transaction.connection.execute
        own = execute(select(table).where(table.c.holder == self._server))
        successors = {row.name: row.successor for row in own if row.name not in kept}
        ledgers = transaction.ledgers(successors)
        ended = [name for name, ledger in ledgers.items() if not ledger.summary.host]
        for name in ended:
            if successor := successors[name]:
                execute(update(table).filter_by(name=name).values(holder=successor, successor=None))
            else:
                execute(delete(table).filter_by(name=name))
        return bool(kept) or len(ended) < len(ledgers)

    def _is_alive(self, server: str, heartbeat: float) -> bool:
        now = time.monotonic()
        before, since = self._heartbeats.setdefault(server, (heartbeat, now))
        if heartbeat != before:
            self._heartbeats[server] = heartbeat, (since := now)
            self._has_beaten.add(server)
        return now - since < DEAD_SECONDS
