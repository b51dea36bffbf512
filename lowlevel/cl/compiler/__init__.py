"""Turns a flat graph into a `Plan`, without touching a driver.

lower.py writes the ops as expression nodes by the table in rules/, fuse.py groups the nodes, places.py gives
the stored ones memory, bundle.py puts groups into launches, schedule.py and tiling.py shape each for the
device, and emit.py writes the kernels.
"""
