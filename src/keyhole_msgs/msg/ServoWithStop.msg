# A joint command, with the stop that the guard checked for it. A driver runs that stop if no more come.
# Its path is position + velocity s + bend s (s + dt) / 2. Each period dt, s grows by speed dt and speed falls by drop.
std_msgs/Header header
float64[] position
float64[] velocity
float64[] bend
float64 speed
float64 drop
