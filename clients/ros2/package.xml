<?xml version="1.0"?>
<package format="3">
  <name>jrun_ros</name>
  <version>0.3.0</version>
  <description>Answers an image topic with a model that jdeploy has put on this board</description>
  <maintainer email="none@example.invalid">The jdeploy authors</maintainer>
  <license>MIT</license>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>vision_msgs</exec_depend>
  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
