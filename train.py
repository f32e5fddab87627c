"""Train an agent: `python train.py --task dmc_walker_run`."""

import sys

from dmve.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "train")
    sys.exit(main())
