"""Reports for terminals, programs, CI servers and browsers."""
