"""Starts the node: `ros2 launch jrun_ros jrun.launch.py model:=road image:=/camera/image_raw`."""

from typing import Any

from launch.actions import DeclareLaunchArgument
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchDescription

# The node's parameters that are launch arguments too: each one's type and default.
PARAMETERS = {
    "model": (str, ""),
    "threshold": (float, "-1.0"),
    "classes": (str, ""),
    "track": (bool, "false"),
}


def generate_launch_description() -> Any:
    """Declares the launch arguments, and starts the node with them. `ros2 launch` calls this."""
    arguments = [DeclareLaunchArgument(name, default_value=usual) for name, (_, usual) in PARAMETERS.items()]
    values = {
        name: ParameterValue(LaunchConfiguration(name), value_type=kind)
        for name, (kind, _) in PARAMETERS.items()
    }
    node = Node(
        package="jrun_ros",
        executable="node",
        output="screen",
        parameters=[values],
        remappings=[("image", LaunchConfiguration("image"))],
    )
    return LaunchDescription([*arguments, DeclareLaunchArgument("image", default_value="image"), node])
