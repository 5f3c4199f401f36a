import sys

from bsviz.cli import main

sys.exit(main())
