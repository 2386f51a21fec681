# moveit_py's settings. The descriptions, joint limits and controller come from the cell.
planning_scene_monitor_options:
  name: planning_scene_monitor
  robot_description: robot_description
  attached_collision_object_topic: moveit/attached_collision_object
  publish_planning_scene_topic: moveit/publish_planning_scene
  monitored_planning_scene_topic: moveit/monitored_planning_scene
  wait_for_initial_state_timeout: 30.0
kinematics:
  kinematics_solver: kdl_kinematics_plugin/KDLKinematicsPlugin
  kinematics_solver_timeout: 0.05
planning_pipelines:
  pipeline_names: [ompl]
plan_request_params:
  planning_pipeline: ompl
  planner_id: RRTConnect
  planning_attempts: 1
  planning_time: 20.0
  max_velocity_scaling_factor: 0.08
  max_acceleration_scaling_factor: 0.03
ompl:
  planning_plugins: [ompl_interface/OMPLPlanner]
  request_adapters:
    - default_planning_request_adapters/ResolveConstraintFrames
    - default_planning_request_adapters/ValidateWorkspaceBounds
    - default_planning_request_adapters/CheckStartStateBounds
    - default_planning_request_adapters/CheckStartStateCollision
  response_adapters:
    - default_planning_response_adapters/AddTimeOptimalParameterization
    - default_planning_response_adapters/ValidateSolution
moveit_controller_manager: moveit_simple_controller_manager/MoveItSimpleControllerManager
moveit_manage_controllers: false
