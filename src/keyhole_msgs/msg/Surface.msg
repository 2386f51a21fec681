# A soft body's skin, in the header's frame.
std_msgs/Header header
float32[] vertices  # x, y, z of each [m]
uint32[] faces      # three vertices each, wound outwards. Empty: the last ones, which had as many vertices
