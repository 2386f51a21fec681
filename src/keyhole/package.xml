<?xml version="1.0"?>
<package format="3">
  <name>keyhole</name>
  <version>0.1.0</version>
  <description>Keyhole's logic, with no ROS import. docs/ros2.md says how to install its pip-only dependencies.</description>
  <maintainer email="maintainers@keyhole.example">Keyhole maintainers</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>python3-jinja2</exec_depend>
  <exec_depend>python3-matplotlib</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-opencv</exec_depend>
  <exec_depend>python3-ruamel.yaml</exec_depend>
  <exec_depend>python3-scipy</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
