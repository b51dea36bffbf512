import gc
import os

# The agent gives BLAS no work, and its idle threads would spin on the cores that the driver needs.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
gc.disable()  # imports leave no garbage

from .server import serve  # noqa: E402

gc.freeze()
gc.enable()
serve()
