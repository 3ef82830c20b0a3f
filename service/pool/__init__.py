"""Runs a command's work on many files, with all the GPUs and enough of the cores.

One interpreter prepares about 3,000 pictures a second, and a large GPU takes four times as many.
So *helpers* do the Python for each picture, and feed a GPU as a server's replicas do.

    the command <── results ── helpers ── shared memory ──> the first GPU, in the command's process
                ──── tasks ──>         ── shared memory ──> a process for each other GPU
"""
