# Two FR3s, 0.9 m apart, work on four soft organs through 6 mm ports. The script grasps the appendix, lifts it
# and cuts it. The liver is protected as it deforms. The moduli are values from the literature.
version: 1
script: tissue.csv
arms:
  left:
    robot: fr3
    base: {xyz: [0, 0.45, 0], rpy: [0, 0, -0.7]}
    tool: grasper
    port: {xyz: [0.46, 0.052, 0.15], axis: [0, 0, -1], diameter: 0.006}
    start: {tip: [0.46, 0.024, 0.032]}
  right:
    robot: fr3
    base: {xyz: [0, -0.45, 0], rpy: [0, 0, 0.7]}
    tool: cutter
    port: {xyz: [0.46, -0.052, 0.15], axis: [0, 0, -1], diameter: 0.006}
    start: {tip: [0.46, -0.016, 0.041]}
table: {height: 0, margin: 0}
tissue:
  appendix:
    phantom: appendix
    pose: {xyz: [0.46, -0.026, 0], rpy: [0, 0, 1.5708]}
    cell_size: 0.0016
    fixed: [{min: [0, -1, -1], max: [1, -0.0235, 1]}]
  caecum:
    phantom: caecum
    pose: {xyz: [0.434, -0.039, 0]}
    modulus: 8000
    cell_size: 0.0026
    fixed: [{min: [0, -1, -1], max: [1, 1, 0]}]
  bowel:
    phantom: bowel
    pose: {xyz: [0.484, -0.024, 0], rpy: [0, 0, 1.5708]}
    modulus: 8000
    cell_size: 0.0022
  liver:
    phantom: liver
    pose: {xyz: [0.418, 0.012, 0], rpy: [0, 0, 1.5708]}
    modulus: 6000
    cell_size: 0.0028
    margin: 0.003
cameras:
  camera:
    simulated: true
    pose: {xyz: [0.55, 0, 0.1], rpy: [-2.4, 0, 1.5708]}
