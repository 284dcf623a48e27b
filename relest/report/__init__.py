"""Presentation of results: `pages` converts a result to `blocks`, and `renderers` to each output format.

No statistic is computed here.
"""
