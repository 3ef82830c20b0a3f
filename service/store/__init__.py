"""What the cameras have seen, and their edited settings, in SQLite or PostgreSQL.

    a host's records ─> writer (one thread) ─> ledger ─> events, totals, each camera's summary
                                                              └─> store, counts ─> the routes

Everything here blocks, so none of it belongs on an event loop.
"""
