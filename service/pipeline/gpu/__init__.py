"""A GPU's part of the pipeline. It has two halves, which may be in different processes.

    Pipeline -> GpuBatcher ── a Link ──> GpuExecutor -> decoders, lanes
                one job at a time        whole batches, as arrays of records

`records.py` has what passes between them.
"""
