# What URDF cannot say about the Panda. Lists follow the joints' order.
flange: panda_link8
home: [0, -0.3, 0, -2.2, 0, 1.9, 0]
acceleration: [15, 7.5, 10, 12.5, 15, 20, 20]
jerk: [7500, 3750, 5000, 6250, 7500, 10000, 10000]
min_manipulability: 0.015
# On a servo the guard also limits how far accelerating bends the arm, which it finds from the stiffness.
servo_acceleration: [4, 4, 4, 4, 5, 5, 6]
stiffness: [3000, 3000, 3000, 2500, 2500, 2000, 2000]
damping: [140, 150, 130, 100, 50, 45, 35]
armature: [0.195, 0.195, 0.195, 0.195, 0.195, 0.195, 0.195]
# The gains of a trajectory controller on the effort interface, as Franka sets them.
effort_stiffness: [600, 600, 600, 600, 250, 150, 50]
effort_damping: [30, 30, 30, 30, 10, 10, 5]
