"""One process, the *worker*, runs the pipelines for all the replicas of a GPU.

A replica's Python answers too few requests to keep a GPU busy, so a GPU has several. If each ran
its own pipelines, the GPU would switch between their processes, and hold every model several times.

    replica: remote.py ─> channel.py ─> worker: worker.py ─> Pipeline
"""
