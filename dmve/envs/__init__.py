"""Environments of every suite behind one interface, here or in a worker. No TensorFlow."""
