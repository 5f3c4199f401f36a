"""Python runs this at the start of each process that the tests start, because it is on PYTHONPATH.

With the default settings, garbage collection is a third of the time to import torch and exit.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
