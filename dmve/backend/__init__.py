"""What makes the algorithm run: compiled programs, kernels, the optimizer and devices."""
