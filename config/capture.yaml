# A D405 alone. Add its `pose` and your arms, and the launch file starts them too.
version: 1
cameras:
  camera: {width: 848, height: 480, rate: 30}
