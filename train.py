"""Train an agent: `python train.py --task dmc_walker_run`."""

import sys

from dmve.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
