"""Bidirectional Dyna-Q (Lo, Pan and Lam, 2020) on GridWorld and CartPole. See docs/dyna.md."""
