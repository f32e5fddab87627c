"""Sweeps of training runs, on this machine or on Slurm."""
