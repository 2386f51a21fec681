# What URDF cannot say about the FR3. Lists follow the joints' order.
flange: fr3_link8
home: [0, -0.3, 0, -2.2, 0, 1.9, 0]
acceleration: [10, 10, 10, 10, 10, 10, 10]
jerk: [5000, 5000, 5000, 5000, 5000, 5000, 5000]
min_manipulability: 0.015
# On a servo the guard also limits how far accelerating bends the arm, which it finds from the stiffness.
servo_acceleration: [4, 4, 4, 4, 5, 5, 6]
stiffness: [3000, 3000, 3000, 2500, 2500, 2000, 2000]
damping: [140, 150, 130, 100, 50, 45, 35]
armature: [0.195, 0.195, 0.195, 0.195, 0.195, 0.195, 0.195]
# The gains of a trajectory controller on the effort interface, as Franka sets them.
effort_stiffness: [600, 600, 600, 600, 250, 150, 50]
effort_damping: [30, 30, 30, 30, 10, 10, 5]
