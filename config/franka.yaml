# An FR3 above a simulated liver. Copy this file, and set the robot's address and your own tool and port.
version: 1
arms:
  left:
    robot: fr3
    backend: franka
    address: 192.0.2.1 # reserved for examples, so that this file drives no one's robot
    tool: {length: 0.42, radius: 0.0025, mass: 0.2}
    collision: {force: 15, torque: 10}
    port: {xyz: [0.5, 0, 0.15], tolerance: 0.0005}
anatomy:
  liver: {phantom: liver, pose: {xyz: [0.5, 0, 0.025]}, margin: 0.004}
