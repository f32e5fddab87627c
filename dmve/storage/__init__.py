"""A run folder's files. docs/runs.md describes their format."""
