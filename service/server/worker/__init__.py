"""One process, the *worker*, runs the networks for all the replicas of a GPU.

A replica's Python answers too few requests to keep a GPU busy, so a GPU has several. If each ran
the networks itself, the GPU would switch between their processes, and hold each model many times.

    in a replica:   Pipeline -> RemoteBatcher -> Client -> Channel
    in the worker:  Channel -> Session -> DeviceBatcher
"""
