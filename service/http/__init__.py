"""The HTTP layer: the only code that imports FastAPI.

`app` looks a request up in `routes`, and calls its protocol's handler in `native` or `deepstack`.
That checks the key (`keys`), reads the body (`uploads`, `forms`), has the replica detect, and
makes the reply (`replies`).
"""
