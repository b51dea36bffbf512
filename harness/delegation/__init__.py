"""Which ops a backend takes, and why it leaves the others to the CPU."""
