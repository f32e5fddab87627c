"""Measurements that are not part of the installed package. docs/speed.md has their use."""
