# Velocities for the catheter and the C-arm. Each is clamped to its limit, and all lapse after 8 steps (0.27 s).
# In lockstep, the stamp is that of the state which this answers.
std_msgs/Header header
float64 insertion_velocity  # m/s, up to 0.06
float64 rotation_rate       # rad/s, up to 1.5
float64 bend_rate           # rad/s, up to 1.5
float64 orbit_rate          # rad/s, up to 0.6; positive is towards LAO
float64 tilt_rate           # rad/s, up to 0.6; positive is cranial
geometry_msgs/Vector3 table_velocity  # of the isocentre over the patient, in world; m/s, up to 0.1
