# An FR3 under ros2_control is parked beside the patient. MoveIt brings it to the port, and the guard docks it.
# The script tries to plough through the liver.
version: 1
rate: 500
script: plough.csv
arms:
  left:
    robot: fr3
    backend: ros2_control
    tool: {length: 0.42, radius: 0.0025}
    port: {xyz: [0.5, 0, 0.15], tolerance: 0.0005}
    start: {joints: [-0.9, -0.5, 0, -1.9, 0, 1.57, 0]}
anatomy:
  liver: {phantom: liver, pose: {xyz: [0.5, 0, 0.025]}, margin: 0.004}
