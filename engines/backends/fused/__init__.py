"""Our own GPU backend: each convolution is one kernel, with what follows it fused in.

planner/   a network -> steps on feature maps -> their places in memory
calls      a step and a tile -> a call of one of the kernels/
compiler   calls -> machine code, with Triton
tuner      times each step's tiles on the GPU, and writes the program
runner     replays a program; it needs neither Triton nor the network
"""
