"""The public library: one module for each command, from inputs and options to a frozen result."""
