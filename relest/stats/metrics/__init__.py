"""The metrics. `base` defines the interface, and `registry` lists the implementations."""
