"""The catheter commands and their options."""

from pathlib import Path

from keyhole.cli.grammar import Commands

_TWIN = "a patient_twin.yaml, or its folder (default: a procedural patient)"


def declare(command: Commands) -> None:
    twin = command("twin", "catheter_twin", "build a patient twin from a CT, or show a twin's branches")
    twin.add_argument("action", choices=("build", "show"))
    twin.add_argument(
        "path", type=Path, metavar="CT", help="NIfTI, NRRD, a DICOM or TotalSegmentator folder; or a twin"
    )
    twin.add_argument(
        "--vessels",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a mask, a label volume or a folder of masks; may be repeated (default: find contrast in the CT)",
    )
    twin.add_argument("--label", nargs="+", action="extend", default=[], metavar="N", help="numbers or names")
    twin.add_argument("--hu-to-mu", choices=("interventional", "linear"), default="interventional")

    xray = command("xray", "catheter_twin", "take one X-ray of a twin", out=False)
    xray.add_argument("twin", type=Path, nargs="?", metavar="TWIN", help=_TWIN)
    xray.add_argument("--angle", type=float, default=0.0, metavar="DEG", help="positive is LAO, negative RAO")
    xray.add_argument("--tilt", type=float, default=0.0, metavar="DEG", help="positive is cranial, negative caudal")
    xray.add_argument(
        "--table",
        type=float,
        nargs=3,
        default=(0, 0, 0),
        metavar=("LEFT", "BACK", "HEAD"),
        help="the isocentre's offset from the volume's centre, in metres",
    )
    xray.add_argument("--polarity", choices=("fluoro", "diagnostic"))
    xray.add_argument("--out", type=Path, metavar="FILE", help=".png as displayed, or .npy for the line integrals")

    navigate = command("navigate", "catheter_running", "navigate a catheter through a twin under fluoroscopy")
    navigate.add_argument("twin", type=Path, nargs="?", metavar="TWIN", help=_TWIN)
    navigate.add_argument("--mode", help="demo (default), teleop, replay, validate_fluoroscopy, idle or lockstep")
    navigate.add_argument("--episodes", type=int, default=1, metavar="N")
    navigate.add_argument("--goal", metavar="BRANCH", help="default: each episode draws one")
    navigate.add_argument("--access", metavar="BRANCH", help="default: the lowest")
    navigate.add_argument("--start", choices=("access", "near"), help="near is 120 mm short of the goal")
    navigate.add_argument("--arm", action="store_const", const="panda", help="carry the drive on a Panda")
    navigate.add_argument("--script", type=Path, metavar="PATH", help="to replay: a run's folder, or a CSV file")
    navigate.add_argument("--duration", type=float, metavar="S", help="stop after this much simulated time")
    navigate.add_argument("--ros", action="store_true", help="as a ROS graph, in real time; teleop and lockstep are")
    navigate.add_argument(
        "--record",
        nargs="?",
        choices=("none", "images", "all"),
        const="images",
        default="none",
        help="run the graph and record a bag; all adds the attenuation channel",
    )
    navigate.add_argument("--domain", type=int, metavar="N", help="ROS domain (default: a free one)")
    navigate.add_argument("--console-host", default="127.0.0.1", metavar="ADDRESS", help="others need a token")
    for sub in (xray, navigate):
        sub.add_argument("--cell", type=Path, metavar="CELL", help="for its `catheter` and `carm` sections")
        sub.add_argument("--seed", type=int, default=0, metavar="S", help="of the first episode, and its patient")
        sub.add_argument("--size", type=int, metavar="N", help="the image's side in pixels (default: 1024)")
        sub.add_argument("--view", choices=("plain", "contrast", "subtraction"))
        sub.add_argument("--device", help="cpu (default), or cuda")
