# All the tissue at one instant. Arms and bodies are in the order of the cell file.
std_msgs/Header header
float64[] forces         # x, y, z of the tissue's force on each arm's instrument [N]
float64[] clearances     # for each arm, to each body that is protected from it [m]; NaN for the others
string[] holding         # the body that each arm has grasped, or nothing
uint32[] pieces          # how many each body is in
float64[] least_volumes  # of each body's cells, as a share of that at rest. Under 0 a cell is inverted
# What has happened since the last message.
float64[] event_times    # [s] on the header's clock
string[] event_kinds     # grasp, release, cut, lost; or a numerical guard: inverted, pierced, crowded, diverged
string[] event_texts
