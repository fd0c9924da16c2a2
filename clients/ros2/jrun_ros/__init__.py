"""A ROS 2 node over the Python module `jrun`."""

import os
import sys

# A push puts the module `jrun` in the store (the folder of deployed models), where `ros2 run` does not look.
sys.path.append(
    os.path.join(os.environ.get("JRUN_HOME") or os.path.expanduser("~/.local/share/jrun"), "python")
)
