# What URDF cannot say about the PSM Classic. Lists follow the joints' order, and end with the jaw.
flange: tool_link
own_instrument: true
remote_centre: true
home: [0, 0, 0.12, 0, 0, 0, 0]
# The dVRK publishes no servo limits. On a servo these are its planner's; an ideal arm gets four times that.
acceleration: [6.28, 6.28, 0.8, 50, 50, 50, 50]
jerk: [3000, 3000, 400, 25000, 25000, 25000, 25000]
servo_acceleration: [1.57, 1.57, 0.2, 12.5, 12.5, 12.5, 12.5]
# Estimates, for simulation only.
stiffness: [600, 600, 6000, 3, 3, 3, 3]
damping: [20, 20, 110, 0.04, 0.04, 0.04, 0.04]
armature: [0.05, 0.05, 0.3, 0.0002, 0.0002, 0.0002, 0.0002]
