# An FR3 under ros2_control holds a 5 mm instrument through a port, above a liver phantom.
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
    start: {tip: [0.5, 0, 0.085]}
anatomy:
  liver: {phantom: liver, pose: {xyz: [0.5, 0, 0.025]}, margin: 0.004}
