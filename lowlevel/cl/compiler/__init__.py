"""Turns a graph into a `Plan`, without touching a driver.

lower.py writes the ops as nodes, fuse.py groups the nodes into launches, places.py gives the stored
ones memory, schedule.py shapes each launch for the device, and emit.py writes its kernel.
"""
