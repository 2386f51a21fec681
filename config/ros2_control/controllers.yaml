# ros2_control.launch.py adds each arm's joints, interfaces and gains, and writes the result beside the run's bag.
controller_manager:
  update_rate: 500 # 1000 with a real Franka
trajectory_controller:
  interpolation_method: splines
  interpolate_from_desired_state: true # or each message would start from the lagging measurement
  allow_nonzero_velocity_at_trajectory_end: false # every message ends in a stop
  allow_partial_joints_goal: false
