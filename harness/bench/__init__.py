"""`liteprobe bench`: start-up, latency and memory of each backend, beside its parity verdict."""
