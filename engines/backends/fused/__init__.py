"""Our own GPU backend: each convolution is one kernel, with what follows it fused in.

- planner/ turns a network into steps on feature maps, and gives the maps their places.
- calls turns a step and a tile into a call of one of the kernels/, or of the one in hopper/.
- builder has the compiler make their machine code, times the tiles, and writes a program.
- runner replays a program. It needs neither a compiler nor the network.

Maps have their channels last, and a route's parts are written side by side. So a route or a split
copies nothing, unless a map is in two routes or a part's channels are no multiple of 8. The first
layers take a few images at a time, as their maps are the largest by far. Tiles are timed for each
batch size, because the best depends on how evenly its blocks fill the GPU. A batch is about a
hundred short kernels, so from compute capability 9.0 each sets itself up while the one before ends.
Another tool's nodes are first ordered by branch, as a node can join only the kernel just before it.
"""
