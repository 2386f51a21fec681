version: 1
rate: 100
arms:
  left:
    robot: fr3
    backend: ideal
    tool: grasper
    port: {xyz: [0.5, 0, 0.15], tolerance: 0.0005}
    start: {tip: [0.5, 0, 0.09]}
anatomy:
  ball: {sphere: {radius: 0.03}, pose: {xyz: [0.5, 0, 0.04]}, margin: 0.005}
fixtures:
  upright: {type: cone, half_angle: 0.5}
sets:
  strict: [upright]
