<?xml version="1.0"?>
<!-- dVRK PSM Classic with a large needle driver. base_link's origin is the remote centre.
     Joint axes, limits and the instrument's lengths are those of the dVRK's kinematic files. The
     parallelogram's size, the links' outlines and all masses are estimates; they do not move the tip.
     Each cylinder is guarded as a capsule. -->
<robot name="psm_classic">
  <link name="base_link">
    <collision>
      <origin xyz="0 -0.6 0" rpy="-1.5707963267948966 0 0"/>
      <geometry><cylinder radius="0.06" length="0.1"/></geometry>
    </collision>
  </link>
  <joint name="yaw" type="revolute">
    <parent link="base_link"/>
    <child link="yaw_link"/>
    <origin xyz="0 -0.45 0" rpy="0 0 0"/>
    <axis xyz="0 -1 0"/>
    <limit lower="-1.588" upper="1.588" velocity="1.5708" effort="18"/>
    <dynamics damping="0.1" friction="0.05"/>
  </joint>
  <link name="yaw_link">
    <inertial>
      <origin xyz="0 0 0"/>
      <mass value="1.5"/>
      <inertia ixx="0.005" iyy="0.005" izz="0.005" ixy="0" ixz="0" iyz="0"/>
    </inertial>
  </link>
  <joint name="pitch" type="revolute">
    <parent link="yaw_link"/>
    <child link="back_link"/>
    <origin xyz="0 0 0" rpy="0 0 0"/>
    <axis xyz="-1 0 0"/>
    <limit lower="-0.925025" upper="0.925025" velocity="1.5708" effort="18"/>
    <dynamics damping="0.1" friction="0.05"/>
  </joint>
  <link name="back_link">
    <inertial>
      <origin xyz="0 0 0.05"/>
      <mass value="0.8"/>
      <inertia ixx="0.005" iyy="0.005" izz="0.005" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0.11" rpy="0 0 0"/>
      <geometry><cylinder radius="0.04" length="0.22"/></geometry>
    </collision>
  </link>
  <joint name="pitch_2" type="revolute">
    <parent link="back_link"/>
    <child link="top_link"/>
    <origin xyz="0 0 0.22" rpy="0 0 0"/>
    <axis xyz="-1 0 0"/>
    <limit lower="-0.925025" upper="0.925025" velocity="1.5708" effort="18"/>
    <mimic joint="pitch" multiplier="-1"/>
  </joint>
  <link name="top_link">
    <inertial>
      <origin xyz="0 0.225 0"/>
      <mass value="0.5"/>
      <inertia ixx="0.008" iyy="0.008" izz="0.008" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0 0.205 0" rpy="-1.5707963267948966 0 0"/>
      <geometry><cylinder radius="0.03" length="0.41"/></geometry>
    </collision>
  </link>
  <joint name="pitch_3" type="revolute">
    <parent link="top_link"/>
    <child link="front_link"/>
    <origin xyz="0 0.45 0" rpy="0 0 0"/>
    <axis xyz="-1 0 0"/>
    <limit lower="-0.925025" upper="0.925025" velocity="1.5708" effort="18"/>
    <mimic joint="pitch" multiplier="1"/>
  </joint>
  <link name="front_link">
    <inertial>
      <origin xyz="0 -0.03 0.05"/>
      <mass value="0.4"/>
      <inertia ixx="0.005" iyy="0.005" izz="0.005" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0 -0.04 0.0459" rpy="0 0 0"/>
      <geometry><cylinder radius="0.025" length="0.3318"/></geometry>
    </collision>
  </link>
  <joint name="insertion" type="prismatic">
    <parent link="front_link"/>
    <child link="carriage_link"/>
    <origin xyz="0 0 0.2118" rpy="3.141592653589793 0 -1.5707963267948966"/>
    <axis xyz="0 0 1"/>
    <limit lower="0" upper="0.24" velocity="0.2" effort="40"/>
    <dynamics damping="1" friction="0.3"/>
  </joint>
  <link name="carriage_link">
    <inertial>
      <origin xyz="0 0 -0.03"/>
      <mass value="0.3"/>
      <inertia ixx="0.0005" iyy="0.0005" izz="0.0005" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0 0 -0.045" rpy="0 0 0"/>
      <geometry><cylinder radius="0.035" length="0.03"/></geometry>
    </collision>
  </link>
  <joint name="roll" type="revolute">
    <parent link="carriage_link"/>
    <child link="shaft_link"/>
    <origin xyz="0 0 0.4162" rpy="0 0 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-4.53786" upper="4.53786" velocity="18.85" effort="0.33"/>
    <dynamics damping="0.001" friction="0.002"/>
  </joint>
  <link name="shaft_link">
    <inertial>
      <origin xyz="0 0 -0.2081"/>
      <mass value="0.03"/>
      <inertia ixx="0.00045" iyy="0.00045" izz="1e-06" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0 0 -0.2081" rpy="0 0 0"/>
      <geometry><cylinder radius="0.0042" length="0.4162"/></geometry>
    </collision>
  </link>
  <joint name="wrist_pitch" type="revolute">
    <parent link="shaft_link"/>
    <child link="wrist_link"/>
    <origin xyz="0 0 0" rpy="-1.5707963267948966 -1.5707963267948966 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-1.39626" upper="1.39626" velocity="18.85" effort="0.25"/>
    <dynamics damping="0.001" friction="0.002"/>
  </joint>
  <link name="wrist_link">
    <inertial>
      <origin xyz="0.004 0 0"/>
      <mass value="0.002"/>
      <inertia ixx="1e-07" iyy="1e-07" izz="1e-07" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0.00455 0 0" rpy="0 1.5707963267948966 0"/>
      <geometry><cylinder radius="0.0035" length="0.0091"/></geometry>
    </collision>
  </link>
  <joint name="wrist_yaw" type="revolute">
    <parent link="wrist_link"/>
    <child link="wrist_yaw_link"/>
    <origin xyz="0.0091 0 0" rpy="-1.5707963267948966 -1.5707963267948966 0"/>
    <axis xyz="0 0 1"/>
    <limit lower="-1.39626" upper="1.39626" velocity="18.85" effort="0.2"/>
    <dynamics damping="0.001" friction="0.002"/>
  </joint>
  <link name="wrist_yaw_link">
    <inertial>
      <origin xyz="0 0 0"/>
      <mass value="0.001"/>
      <inertia ixx="1e-07" iyy="1e-07" izz="1e-07" ixy="0" ixz="0" iyz="0"/>
    </inertial>
  </link>
  <!-- The frame that the dVRK reports as measured_cp. -->
  <joint name="tool" type="fixed">
    <parent link="wrist_yaw_link"/>
    <child link="tool_link"/>
    <origin xyz="0 0 0" rpy="0 1.5707963267948966 1.5707963267948966"/>
  </joint>
  <link name="tool_link"/>
  <joint name="tip" type="fixed">
    <parent link="tool_link"/>
    <child link="tip_link"/>
    <origin xyz="0 0 0.0102" rpy="0 0 0"/>
  </joint>
  <link name="tip_link"/>
  <joint name="jaw" type="revolute">
    <parent link="tool_link"/>
    <child link="jaw_link"/>
    <origin xyz="0 0 0" rpy="0 0 0"/>
    <axis xyz="-1 0 0"/>
    <limit lower="-0.698132" upper="1.39626" velocity="18.85" effort="0.16"/>
    <dynamics damping="0.001" friction="0.002"/>
  </joint>
  <link name="jaw_link">
    <inertial>
      <origin xyz="0 0 0"/>
      <mass value="0.0005"/>
      <inertia ixx="1e-07" iyy="1e-07" izz="1e-07" ixy="0" ixz="0" iyz="0"/>
    </inertial>
  </link>
  <joint name="jaw_1" type="revolute">
    <parent link="tool_link"/>
    <child link="jaw_1_link"/>
    <origin xyz="0 0 0" rpy="0 0 0"/>
    <axis xyz="-1 0 0"/>
    <limit lower="-0.7" upper="0.7" velocity="18.85" effort="0.16"/>
    <mimic joint="jaw" multiplier="0.5"/>
  </joint>
  <link name="jaw_1_link">
    <inertial>
      <origin xyz="0 0 0.005"/>
      <mass value="0.0005"/>
      <inertia ixx="1e-07" iyy="1e-07" izz="1e-07" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0.0051" rpy="0 0 0"/>
      <geometry><cylinder radius="0.002" length="0.0102"/></geometry>
    </collision>
  </link>
  <joint name="jaw_2" type="revolute">
    <parent link="tool_link"/>
    <child link="jaw_2_link"/>
    <origin xyz="0 0 0" rpy="0 0 0"/>
    <axis xyz="-1 0 0"/>
    <limit lower="-0.7" upper="0.7" velocity="18.85" effort="0.16"/>
    <mimic joint="jaw" multiplier="-0.5"/>
  </joint>
  <link name="jaw_2_link">
    <inertial>
      <origin xyz="0 0 0.005"/>
      <mass value="0.0005"/>
      <inertia ixx="1e-07" iyy="1e-07" izz="1e-07" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0.0051" rpy="0 0 0"/>
      <geometry><cylinder radius="0.002" length="0.0102"/></geometry>
    </collision>
  </link>
</robot>
