# What URDF cannot say about the FR3. Lists follow the joints' order.
flange: fr3_link8
home: [0, -0.3, 0, -2.2, 0, 1.9, 0]
acceleration: [10, 10, 10, 10, 10, 10, 10]
jerk: [5000, 5000, 5000, 5000, 5000, 5000, 5000]
min_manipulability: 0.015
# The joint servo is a spring, so accelerating bends the arm off its command. These keep that under 0.4 mm.
servo_acceleration: [0.8, 0.6, 0.8, 1.0, 2.0, 2.0, 6.0]
stiffness: [3000, 3000, 3000, 2500, 2500, 2000, 2000]
damping: [140, 150, 130, 100, 50, 45, 35]
armature: [0.195, 0.195, 0.195, 0.195, 0.195, 0.195, 0.195]
