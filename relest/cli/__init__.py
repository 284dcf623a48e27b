"""The command line. It imports NumPy only when a command runs, so help and usage errors are fast."""
