# One arm under the guard. Metres, radians and seconds, in the header's frame.
std_msgs/Header header

string FOLLOWING=following
string HOLDING=holding
string FAULT=fault
string state
string reason       # why it holds or has faulted, in plain words
string mode         # inserted, free, docking or withdrawing
string source       # the topic and publisher that command the arm; empty if none does
string fixture_set

float64[] joints    # as measured, with the jaw last if there is one

string nearest      # the structure that is least far outside its margin; empty without anatomy
float64 clearance   # from that structure's surface to the instrument's
float64 margin
geometry_msgs/Point nearest_point     # on the instrument's axis
geometry_msgs/Vector3 nearest_normal  # from the structure to that point
float64 warning     # 0 far from every wall, 1 at one
float64 port_error
float64 tracking_error

geometry_msgs/Point target                # as asked for; NaN if there is none
geometry_msgs/Vector3 rejected_rotation   # the part of the asked orientation that the port forbids

uint64 slack_steps     # so far: steps whose QP was infeasible
uint64 rejected_steps  # so far: steps that failed the check and braked instead
float64[] requests     # for each step since the last status: time, tip, quaternion and jaw; NaN if not asked
float32[] step_times   # of the guard, for each step since the last status
float32[] latencies    # from a joint state's arrival to its command's publication, likewise
