"""Programs that use the Python module as a robot's would. The Rust tests run them, on Python 3.6 too."""
