"""Topic names. They are relative, so that a whole graph can go in a namespace; an arm's are under its name."""

from collections.abc import Sequence

from keyhole.spec.values import WORLD as WORLD

MEASURED_JS, SERVO_JP, MEASURED_CP = "measured_js", "servo_jp", "measured_cp"
JAW_MEASURED_JS, JAW_SERVO_JP = "jaw/measured_js", "jaw/servo_jp"
OPERATING_STATE, STATE_COMMAND, ERROR = "operating_state", "state_command", "error"
SERVO_WITH_STOP = "servo_with_stop"  # servo_jp again, with the checked stop that follows it
BUSY_UNTIL = "busy_until"  # a driver that has fallen behind needs no command before this time

MTM_FORCE = "body/servo_cf"

GUARDED_CP, GUARDED_TIP, GUARDED_CV = "guarded/servo_cp", "guarded/servo_tip", "guarded/servo_cv"
GUARDED_JAW, GUARDED_COMMAND = "guarded/jaw/servo_jp", "guarded/state_command"
GUARDED_STATE, STATUS, FEEDBACK = "guarded/operating_state", "guarded/status", "guarded/feedback_cf"

COMMANDS = ("enable", "disable", "pause", "resume", "take_over", "home", "free", "dock", "withdraw")

SELECT_FIXTURES, SCRIPT_TIME = "select_fixtures", "script/time"
RECORD, RECORDING = "record", "recording"  # ask for a clip; whether one is being made
REQUEST_WIDTH = 9  # in a status, for each step: its time, the tip, a quaternion and the jaw
MARKERS, LIVE_MARKERS = "markers", "live_markers"
TISSUE_STATE, TISSUE_MARKERS, MEASURED_CF = "tissue/state", "tissue/markers", "measured_cf"


def joint_layout(frame: str, names: Sequence[str]) -> list[int]:
    """In a JointState's CDR, the offsets of all bytes between its stamp and its positions, less padding."""
    at, offsets = 12, list[int]()
    for text in (frame, None, *names, None):  # None is an array's count
        at += -at % 4
        offsets += range(at, at := at + 4 + (0 if text is None else len(text.encode()) + 1))
    return offsets


def recorded_pose(structure: str) -> str:
    """Where the controller repeats each pose that it takes of a moving structure, in world."""
    return f"anatomy/{structure}/guarded_pose"


def tissue_surface(body: str) -> str:
    return f"tissue/{body}/surface"


def tissue_wall(body: str) -> str:
    """Where the controller gets a protected body's surface."""
    return f"tissue/{body}/wall"


def simulated_pose(structure: str) -> str:
    return f"anatomy/{structure}/pose"
