std_msgs/Header header
string state
bool is_homed
bool is_busy
