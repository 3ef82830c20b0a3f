"""The kernels, in Triton. Only the compiler imports them.

A parameter in capitals is fixed when a kernel is compiled. Sizes and addresses are not, so layers
of one kind share their machine code. `..arguments` describes the structured parameters.
"""
