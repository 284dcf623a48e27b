"""Reduces files, logs, arrays and dataframes to `Counts`. Start at `pipeline`."""
