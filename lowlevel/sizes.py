"""Arithmetic on sizes."""


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
