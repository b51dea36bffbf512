"""Arithmetic on sizes."""


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def misfit(size: int, needed: int, stated: int | None) -> str:
    """What to do about a caller's buffer of `size` bytes, or nothing if it fits a tensor of `needed`.

    Only the caller knows why a buffer is larger. GPU delegates keep channels in slices of four, and people
    take that for the layout to bind. So the caller must have `stated` how much of it the tensor takes.
    """
    if size < needed:
        return "allocate a larger one"
    if stated not in (None, needed):
        return f"nbytes={stated!r} is not the tensor's size, so remove any padding"
    if stated is None and size > round_up(max(needed, 1), 4):  # drivers allocate whole words
        return (
            "remove any padding, such as that to 4 channels, or pass "
            f"nbytes={needed} if the elements lie densely at its start"
        )
    return ""
