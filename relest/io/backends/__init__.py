"""Backends that group and join rows. `base.Rows` is their interface."""
