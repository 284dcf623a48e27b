"""`make calibration`: the coverage and width of intervals, and the sample sizes that decisions require."""
