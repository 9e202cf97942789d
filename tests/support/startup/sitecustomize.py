"""Every Python process of the tests runs this first, since conftest.py puts this folder on PYTHONPATH.

The libraries hold millions of objects. Left alone, the collector walks them again and again while they are imported,
and once more at the exit, which together is a quarter of a short process's time.
"""

import atexit
import gc

gc.set_threshold(100_000, 20, 100)
atexit.register(gc.freeze)
