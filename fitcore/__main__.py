"""`python -m fitcore`."""

import sys

from fitcore.cli import main

if __name__ == "__main__":
    sys.exit(main())
