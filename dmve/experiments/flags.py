"""Types for the commands' own flags."""

import argparse
import math
from pathlib import Path


def path(text: str) -> Path:
    return Path(text).expanduser()


def number(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise argparse.ArgumentTypeError("must be a finite number")
    return value


def count(text: str) -> int:
    if (value := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return value


def positive(text: str) -> float:
    if (value := number(text)) <= 0:
        raise argparse.ArgumentTypeError("must be above 0")
    return value
