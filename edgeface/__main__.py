"""Entry point of `python -m edgeface`."""

import sys

from edgeface.cli import main

sys.exit(main())
