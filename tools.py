"""Everything besides training: `python tools.py --help`."""

import sys

from dmve.cli import main

if __name__ == "__main__":
    sys.exit(main())
