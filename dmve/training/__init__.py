"""A run from its start to its end. Nothing here imports TensorFlow."""
