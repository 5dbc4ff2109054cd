"""`python -m hyrea_plugins` is the `hyrea` command."""

import sys

from .cli import main

if __name__ == "__main__":
    sys.exit(main())
