"""A benchmark of every feature through every interface. `python -m interfaces --help` says how to run it."""
