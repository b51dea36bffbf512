"""What each command does, as a function from its options to a report. None imports another."""
