"""Results, baselines, and reports for terminals, programs, CI servers and browsers."""

__all__: list[str] = []
