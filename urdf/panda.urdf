<?xml version="1.0"?>
<!-- Franka Panda. Geometry and limits are Franka Robotics' published numbers. Inertias and friction are the
     FR3's, from franka_description by way of MuJoCo Menagerie (both Apache-2.0).
     Each cylinder is guarded as a capsule. They are estimates of the links' outlines. -->
<robot name="panda">
  <link name="panda_link0">
    <inertial>
      <origin xyz="-0.0172 0.0004 0.0745"/>
      <mass value="3.85"/>
      <inertia ixx="0.00900002" iyy="0.0115" izz="0.00850002" ixy="0" ixz="0.00200002" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="-0.035 0 0.07" rpy="0 1.5707963267948966 0"/>
      <geometry><cylinder radius="0.09" length="0.07"/></geometry>
    </collision>
  </link>
  <joint name="panda_joint1" type="revolute">
    <parent link="panda_link0"/>
    <child link="panda_link1"/>
    <origin xyz="0 0 0.333" rpy="0 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.8973" upper="2.8973" velocity="2.175" effort="87"/>
    <dynamics damping="0.003" friction="0.2"/>
  </joint>
  <link name="panda_link1">
    <inertial>
      <origin xyz="-0.00458 0.027016 -0.0618"/>
      <mass value="2.4377"/>
      <inertia ixx="0.02324" iyy="0.02146" izz="0.0055" ixy="0.000333006" ixz="-0.000676002" iyz="0.00373902"/>
    </inertial>
    <collision>
      <origin xyz="0 0 -0.095" rpy="0 0 0"/>
      <geometry><cylinder radius="0.075" length="0.19"/></geometry>
    </collision>
  </link>
  <joint name="panda_joint2" type="revolute">
    <parent link="panda_link1"/>
    <child link="panda_link2"/>
    <origin xyz="0 0 0" rpy="-1.5707963267948966 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-1.7628" upper="1.7628" velocity="2.175" effort="87"/>
    <dynamics damping="0.003" friction="0.2"/>
  </joint>
  <link name="panda_link2">
    <inertial>
      <origin xyz="-0.003473 -0.168509 -0.010479"/>
      <mass value="2.2375"/>
      <inertia ixx="0.019026" iyy="0.00566" izz="0.017114" ixy="0.001241" ixz="0.000499013" iyz="-0.00180399"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0" rpy="0 0 0"/>
      <geometry><cylinder radius="0.07" length="0.12"/></geometry>
    </collision>
  </link>
  <joint name="panda_joint3" type="revolute">
    <parent link="panda_link2"/>
    <child link="panda_link3"/>
    <origin xyz="0 -0.316 0" rpy="1.5707963267948966 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.8973" upper="2.8973" velocity="2.175" effort="87"/>
    <dynamics damping="0.003" friction="0.2"/>
  </joint>
  <link name="panda_link3">
    <inertial>
      <origin xyz="0.092968 0.01801 0.033533"/>
      <mass value="2.18579"/>
      <inertia ixx="0.010225" iyy="0.012398" izz="0.00687699" ixy="0.00114397" ixz="0.003497" iyz="0.00215598"/>
    </inertial>
    <collision>
      <origin xyz="0 0 -0.16" rpy="0 0 0"/>
      <geometry><cylinder radius="0.07" length="0.2"/></geometry>
    </collision>
  </link>
  <joint name="panda_joint4" type="revolute">
    <parent link="panda_link3"/>
    <child link="panda_link4"/>
    <origin xyz="0.0825 0 0" rpy="1.5707963267948966 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-3.0718" upper="-0.0698" velocity="2.175" effort="87"/>
    <dynamics damping="0.003" friction="0.2"/>
  </joint>
  <link name="panda_link4">
    <inertial>
      <origin xyz="-0.068745 0.092947 0.011195"/>
      <mass value="2.17587"/>
      <inertia ixx="0.00887802" iyy="0.00762801" izz="0.010295" ixy="-0.00374902" ixz="0.00113901" iyz="-0.000460012"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0" rpy="0 0 0"/>
      <geometry><cylinder radius="0.07" length="0.12"/></geometry>
    </collision>
  </link>
  <joint name="panda_joint5" type="revolute">
    <parent link="panda_link4"/>
    <child link="panda_link5"/>
    <origin xyz="-0.0825 0.384 0" rpy="-1.5707963267948966 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.8973" upper="2.8973" velocity="2.61" effort="12"/>
    <dynamics damping="0.003" friction="0.2"/>
  </joint>
  <link name="panda_link5">
    <inertial>
      <origin xyz="-0.004197 0.010257 -0.058103"/>
      <mass value="2.17482"/>
      <inertia ixx="0.031874" iyy="0.029674" izz="0.004751" ixy="0.000134006" ixz="-0.000265004" iyz="-0.004734"/>
    </inertial>
    <collision>
      <origin xyz="0 0 -0.26" rpy="0 0 0"/>
      <geometry><cylinder radius="0.065" length="0.12"/></geometry>
    </collision>
    <collision>
      <origin xyz="0 0.08 -0.095" rpy="0 0 0"/>
      <geometry><cylinder radius="0.05" length="0.19"/></geometry>
    </collision>
  </link>
  <joint name="panda_joint6" type="revolute">
    <parent link="panda_link5"/>
    <child link="panda_link6"/>
    <origin xyz="0 0 0" rpy="1.5707963267948966 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-0.0175" upper="3.7525" velocity="2.61" effort="12"/>
    <dynamics damping="0.003" friction="0.2"/>
  </joint>
  <link name="panda_link6">
    <inertial>
      <origin xyz="0.070958 -0.014137 -0.035324"/>
      <mass value="1.56762"/>
      <inertia ixx="0.00286" iyy="0.00391" izz="0.00453" ixy="-0.000553001" ixz="-0.000637999" iyz="-0.00024"/>
    </inertial>
    <collision>
      <origin xyz="0.044 0 -0.01" rpy="0 1.5707963267948966 0"/>
      <geometry><cylinder radius="0.06" length="0.088"/></geometry>
    </collision>
  </link>
  <joint name="panda_joint7" type="revolute">
    <parent link="panda_link6"/>
    <child link="panda_link7"/>
    <origin xyz="0.088 0 0" rpy="1.5707963267948966 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.8973" upper="2.8973" velocity="2.61" effort="12"/>
    <dynamics damping="0.003" friction="0.2"/>
  </joint>
  <link name="panda_link7">
    <inertial>
      <origin xyz="0.008204 0.001156 0.061016"/>
      <mass value="0.682876"/>
      <inertia ixx="0.000899" iyy="0.001099" izz="0.000702" ixy="5.91031e-11" ixz="-1.29998e-05" iyz="-2.20001e-05"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0.01" rpy="0 0 0"/>
      <geometry><cylinder radius="0.05" length="0.1"/></geometry>
    </collision>
  </link>
  <joint name="panda_joint8" type="fixed">
    <parent link="panda_link7"/>
    <child link="panda_link8"/>
    <origin xyz="0 0 0.107" rpy="0 0 0"/>
  </joint>
  <link name="panda_link8"/>
</robot>
