"""Runs a command's jobs on each device, and loses no result that was finished."""
