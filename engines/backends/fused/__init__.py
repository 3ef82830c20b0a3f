"""Our own GPU backend: each convolution is one kernel, with what follows it fused in.

- planner/ turns a network into steps on feature maps, and gives the maps their places.
- calls turns a step and a tile into a call of one of the kernels/, or of the one in hopper/.
- builder has the compiler make their machine code, times the tiles, and writes a program.
- runner replays a program. It needs neither a compiler nor the network.
"""
