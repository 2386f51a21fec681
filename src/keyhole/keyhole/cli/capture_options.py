"""The capture commands and their options."""

from pathlib import Path

from keyhole.cli.grammar import Commands

RECORDING = "a RealSense .bag or .db3, a ROS bag, or a folder with color/, depth/ and camera.json"


def declare(command: Commands) -> None:
    capture = command("capture", "capturing", "publish a RealSense D405 on ROS, and record it", out=False)
    capture.add_argument("recording", type=Path, nargs="?", metavar="RECORDING", help=f"play this: {RECORDING}")
    capture.add_argument("--out", type=Path, metavar="DIR", help="record into this folder, for `reconstruct`")
    capture.add_argument("--duration", type=float, metavar="S", help="default: 6 for a camera with --out, else all")
    capture.add_argument("--cell", type=Path, metavar="CELL", help="take the camera's settings and pose from it")
    capture.add_argument("--serial", help="of the camera, if several are connected")
    capture.add_argument("--loop", action="store_true", help="play the recording again and again")
    capture.add_argument("--domain", type=int, metavar="N", help="default: ROS_DOMAIN_ID")

    build = command("reconstruct", "reconstructing", "turn a recording into closed organs and a cell to rehearse in")
    build.add_argument("recording", type=Path, metavar="RECORDING", help=RECORDING)

    def each(flag: str, metavar: str, text: str, dest: str) -> None:
        build.add_argument(flag, action="extend", nargs="+", default=[], metavar=metavar, help=text, dest=dest)

    each("--point", "NAME:U,V", "a pixel on an organ: column and row, from the top left", "points")
    each("--not", "NAME:U,V", "a pixel that is not on that organ", "not_points")
    each("--mask", "NAME:PNG", "an organ's mask, in place of points", "masks")
    build.add_argument("--pick", action="store_true", help="click on the organs in a browser")
    build.add_argument("--preview", action="store_true", help="write only composite.png, to draw masks on")
    build.add_argument("--model", metavar="NAME", help="SAM 2.1, on the model hub or in a folder (default: hiera-tiny)")
    build.add_argument("--instruments", type=Path, metavar="PATH", help="their mask, or a folder with one per frame")
    each("--instrument-point", "U,V[,FRAME]", "a pixel on an instrument that lingers", "instrument_points")
    build.add_argument("--cell", type=Path, metavar="CELL", help="your arms and calibrated camera: adds guarded.yaml")
    build.add_argument("--joints", type=Path, metavar="BAG", help="of that cell's arms, to mask their instruments")
    build.add_argument(
        "--camera-pose",
        type=float,
        nargs=6,
        metavar=("X", "Y", "Z", "ROLL", "PITCH", "YAW"),
        help="of the optical frame in world (default: the cell's, or looking straight down)",
    )
    build.add_argument("--first", type=int, default=0, metavar="N", help="the first frame to use (default: 0)")
    build.add_argument("--frames", type=int, default=600, metavar="N", help="how many to use (default: 600)")
    build.add_argument("--console-host", default="127.0.0.1", metavar="ADDRESS", help="for --pick; others need a token")
    for sub in (capture, build):
        sub.add_argument("--camera", metavar="NAME", help="if the cell or the bag has several")
