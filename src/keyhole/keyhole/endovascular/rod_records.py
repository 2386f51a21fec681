"""The rod's state, as compiled code sees it. Positions are measured from the lumen grid's origin.

Segments `first` to the last are in the patient, and the last is the tip. Segment `first` grows from nothing as the
rod is fed. The one before it stands for the sheath: it ends at the access site, and the drive turns it.
"""

import numpy as np

from keyhole.compiled import record

SEGMENT = record(
    end=3,  # its distal node
    turn=4,  # its z points at the tip
    length=np.float64,
    rest=np.float64,  # the unloaded angle of its proximal joint, about y
    # Since the time step began:
    moved=3,
    spun=np.float64,  # about its own axis
    # Over the previous time step:
    last_moved=3,
    # At the state about which the step is linearised:
    old_end=3,
    old_turn=4,
    tangent=3,
    moment=3,  # in its proximal joint
    joint_axis=3,
    # The joint's solution: its rotation is -(by_shift @ shift + by_turn @ turn + free), for the shift of its
    # node and the turn of the segment before it.
    by_shift=(3, 3),
    by_turn=(3, 3),
    free=3,
    turning=np.float64,  # about its own axis, in the step that is being tried
)

# Two for each segment: its distal node, and its deepest point between the nodes.
CONTACT = record(
    at=np.float64,  # along the segment, 0 to 1
    gap=np.float64,  # between the rod's surface and the wall
    normal=3,
    active=np.bool_,
    force=np.float64,  # along the normal, as last solved
    push=3,  # with friction
    slip=np.float64,  # expected over this time step
)

ROD = record(
    first=np.int64,
    last_first=np.int64,  # it cannot be withdrawn further than this
    segment=np.float64,
    radius=np.float64,
    bending=np.float64,
    torsion=np.float64,
    mass=np.float64,  # per metre
    drag=np.float64,  # per metre
    friction=np.float64,
    wall=np.float64,  # stiffness; 0 is no wall
    max_push=np.float64,
    tip_force=3,
    tip_moment=3,
    exactness=np.float64,  # the share of the second-order terms to try first
    last_feed=np.float64,
    last_spin=np.float64,
    # Results:
    push=np.float64,  # the compression at the sheath
    penetration=np.float64,
    wall_force=np.float64,  # the greatest on one segment
)
