"""The catheter graph's topics and frames. They are relative, so that the graph can go in a namespace."""

COMMAND, STATE, CONTROL = "catheter/command", "catheter/state", "catheter/control"
PLANES = ("carm", "carm_b")
IMAGE, ATTENUATION, GUIDANCE, CAMERA_INFO = "image_raw", "attenuation", "guidance", "camera_info"
PATIENT_FRAME, TIP_FRAME = "patient", "catheter_tip"


def optical_frame(plane: int) -> str:
    return f"{PLANES[plane]}_optical_frame"
