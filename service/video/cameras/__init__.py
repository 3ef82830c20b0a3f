"""Live sources, as one process reads them. The hub shares the cameras out among processes.

connection (packets) -> stream (frames) -+-> camera (the pipeline, a scene) -> status
                                         +-> newest, for `track`
"""
