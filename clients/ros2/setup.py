"""The package's description, from which ROS's build tool colcon installs it."""

from setuptools import setup

setup(
    name="jrun_ros",
    version="0.3.0",
    packages=["jrun_ros"],
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/jrun_ros"]),
        ("share/jrun_ros", ["package.xml"]),
        ("share/jrun_ros/launch", ["launch/jrun.launch.py"]),
        ("share/jrun_ros/config", ["config/large_frames.xml"]),
    ],
    entry_points={"console_scripts": ["node = jrun_ros.node:main"]},
)
