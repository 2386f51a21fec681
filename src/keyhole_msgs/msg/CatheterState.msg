# One control step. The images with the same stamp show the same instant. Positions are in world.
std_msgs/Header header
uint32 episode
uint32 step                 # 0 is the start
uint32 seed
string patient
string goal

float64[4] action           # that led here, as clamped: insertion, rotation, bend and orbit rates
float64[9] state            # insertion, rotation, bend, orbit, target - tip (3), route remaining, lateral offset
float64[] cues              # the route on the tip's own axes: keyhole.endovascular.navigation.CUE_NAMES
float64[] joints            # the Panda's, if it carries the drive
geometry_msgs/Point tip
geometry_msgs/Vector3 tip_direction
geometry_msgs/Point target
float32[] nodes             # x, y and z of each, from the access site to the tip

float64 reward
bool arrived
bool ended                  # this is the episode's last step
float64 penetration         # m, by the solver's own field
float64 wall_force          # N, the greatest on one segment
float64 push                # N, at the drive

float64 tilt                # rad
geometry_msgs/Point isocentre
string look                 # JSON: view, polarity, level, width, gamma, cinematic, guidance and follow
float64 kerma               # Gy; the three totals are estimates
float64 dose_area_product   # Gy m^2
float64 fluoroscopy_time    # s
