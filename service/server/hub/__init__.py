"""The hub knows what should be running and what has happened. A server has one.

Every other process is a *member* (`server/member.py`), which reports to it and follows its orders.
"""
