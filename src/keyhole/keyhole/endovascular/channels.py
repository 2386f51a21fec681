"""The names of what drives the catheter and of what it reports. Datasets and training read them with no simulator."""

import numpy as np

RATE_HZ = 30
ACTION_NAMES = ("insertion_velocity_mps", "rotation_rate_radps", "tip_bend_rate_radps", "carm_orbit_rate_radps")
ACTION_LIMITS = np.array([0.06, 1.5, 1.5, 0.6])
STATE_NAMES = (
    *("insertion_m", "rotation_rad", "tip_bend_rad", "carm_orbit_rad"),
    *("target_offset_x_m", "target_offset_y_m", "target_offset_z_m", "route_remaining_m", "route_lateral_m"),
)
AHEAD_M = np.array([0.0, 0.008, 0.016, 0.028])  # along the route, from the place nearest the tip
# Vectors are from the tip, on the axes of the shaft just before the steerable part: z along the shaft, and x where a
# positive bend turns the tip.
CUE_NAMES = (
    *("remaining_m", "lateral_m", "radius_m", "sight_m"),
    *(f"heading_{axis}" for axis in "xyz"),
    *(f"route_{round(ahead * 1000)}_{axis}_m" for ahead in AHEAD_M.tolist() for axis in "xyz"),
    *("tip_bend_rad", "push_n"),
)
