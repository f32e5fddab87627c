"""Readers, curves, statistics, drawing and value errors."""
