# Two arms and most kinds of fixture. `keyhole check` draws it.
version: 1
script: fixtures.csv
arms:
  left:
    robot: fr3
    backend: ideal
    tool: grasper
    port: {xyz: [0.44, 0, 0.16], max_depth: 0.15}
    start: {tip: [0.47, 0, 0.1]}
  right:
    robot: psm_classic
    backend: ideal
    base: {rpy: [0, 0, 1.5708]}
    port: {xyz: [0.58, 0, 0.16]}
    start: {tip: [0.54, 0, 0.1]}
table: {height: -0.02}
anatomy:
  liver:
    phantom: liver
    pose: {xyz: [0.5, 0, 0.02]}
    moving: {breathing: {amplitude: [0, 0, 0.003], period: 4}}
  vessel: {phantom: vessel, pose: {xyz: [0.5, 0.04, 0.07]}, margin: 0.003}
fixtures:
  field: {type: keep_in, sphere: {radius: 0.1}, pose: {xyz: [0.5, 0, 0.07]}}
  upright: {type: cone, arm: right, half_angle: 1.0}
  incision: {type: guidance, arm: left, path: [[0.47, -0.02, 0.075], [0.49, -0.03, 0.07], [0.51, -0.03, 0.07]]}
sets:
  explore: [field]
  follow: [field, incision]
