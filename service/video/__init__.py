"""Video in, tracked objects and counts out.

source -> pictures -> the pipeline -> scene (tracker, counting) -> frames -> overlay -> writer
"""
