"""The HTTP layer: the only code that imports FastAPI.

`app` looks a request up in `routes`, and its `Route` checks the key (`protocol`, `keys`). The
handler, in `native`, `deepstack`, `track` or `cameras`, reads the body (`uploads`, `forms`) and the
options (`options`), has the replica detect, and makes the reply (`replies`).
"""
