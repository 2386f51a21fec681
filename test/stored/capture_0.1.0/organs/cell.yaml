# Reconstructed organs, to rehearse on. Their backs are modelled, and their material is a default.
version: 1
cameras:
  camera:
    width: 32
    height: 24
    fx: 150.0
    fy: 151.0
    cx: 15.0
    cy: 12.0
    simulated: true
    pose:
      xyz: [0.5, 0.0, 0.196493]
      rpy: [3.141592654, 0.0, 0.0]
table: {height: 0.0}
script: touch.csv
arms:
  left:
    robot: fr3
    backend: mujoco
    base:
      xyz: [0.0, 0.0, 0.0]
    tool: grasper
    port:
      xyz: [0.46, 0.0, 0.102493]
    start:
      tip: [0.48, 0.0, 0.042493]
tissue:
  ball:
    file: ball.ply
    pose:
      xyz: [0.5, 0.0, 0.196493]
      rpy: [3.141592654, 0.0, 0.0]
    colour: [0.67, 0.24, 0.2]
    fixed:
    - min: [0.499, -0.001, -0.015]
      max: [0.501, 0.001, 0.0005]
