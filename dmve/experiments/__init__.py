"""Sweeps, curves, statistics and figures. Nothing here imports TensorFlow."""
