"""Live cameras, as one process reads them. `server/cameras` shares them out among processes.

config -> connection (packets) -> stream (frames) -> camera (the pipeline, a scene) -> status
"""
