# Your cell, with reconstructed organs as walls. They stay where they were when they were recorded.
version: 1
arms:
  a:
    robot: fr3
    backend: ideal
    port:
      xyz: [0.5, 0.0, 0.15]
    start:
      tip: [0.5, 0.0, 0.1]
cameras:
  camera:
    pose:
      xyz: [0.5, 0.0, 0.2]
      rpy: [-3.141592307, 0.0, 0.0]
    width: 32
    height: 24
    fx: 150.0
    fy: 151.0
    cx: 15.0
    cy: 12.0
    simulated: false
anatomy:
  ball:
    file: ball.ply
    pose:
      xyz: [0.5, 0.0, 0.2]
      rpy: [-3.141592307, 0.0, 0.0]
    margin: 0.004
