"""The GPU's worker: the one process of a server that has a CUDA context on that GPU.

Each replica and camera host has a socket to it for each model, and shares memory with it. Pictures
go through the memory, and their records and answers (`pipeline/gpu/records.py`) through the socket.

    replica, host:  Pipeline -> GpuBatcher -> WorkerLink ── socket ──> worker: GpuExecutor
    host:           HardwareDecoder -> RemoteDecoder ────── socket ──> worker: NvDecoder
"""
