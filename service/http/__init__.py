"""The HTTP layer: the only code that imports FastAPI.

`app` looks a request up in `routes`, and calls its handler in `native`, `deepstack`, `track` or
`cameras`. That checks the key (`keys`), reads the body (`uploads`, `forms`) and the options
(`options`), has the replica detect, and makes the reply (`replies`).
"""
