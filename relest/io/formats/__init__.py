"""One module for each file format or evaluation tool. `registry` lists them."""
