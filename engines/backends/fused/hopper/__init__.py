"""A second convolution kernel, in CUDA, with instructions that only compute capability 9.0 has.

It runs the same steps as the portable one. The builder times both, and takes the faster.
"""
