"""What runs beside the driver, and its protocol. It imports nothing else of the harness."""
