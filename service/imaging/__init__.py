"""What is done to pictures and boxes on the CPU. The GPU's kernels give the same results."""
