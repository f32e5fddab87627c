"""The settings of a run: what they are, how they are given, and the names that follow."""
