"""The learning commands and their options."""

from argparse import ArgumentParser
from pathlib import Path

from keyhole.cli.grammar import Commands

TASKS = ("catheter", "catheter_arm", "appendix")
POLICY = "expert, reflex, random, hostile, a checkpoint, FILE.py:NAME, MODULE:NAME, groot://HOST or openpi://HOST"


def _setting(sub: ArgumentParser) -> None:
    sub.add_argument(
        "--twin", type=Path, action="append", default=[], help="in place of procedural patients; repeat it"
    )
    sub.add_argument("--goal", metavar="BRANCH", help="of the twin (default: drawn for each episode)")
    sub.add_argument("--start", choices=("access", "near"), help="near is 120 mm short of the goal (default: access)")
    sub.add_argument("--cell", type=Path, metavar="CELL", help="a cell file with the task's instruments and settings")
    sub.add_argument("--max-steps", type=int, metavar="N", help="of an episode, at 30 Hz (default: the task's)")


def _asking(sub: ArgumentParser) -> None:
    sub.add_argument("--horizon", type=int, default=8, metavar="N", help="actions run from each chunk (default: 8)")
    sub.add_argument("--timeout", type=float, default=15.0, metavar="S", help="for a server's answer (default: 15)")
    sub.add_argument("--instruction", metavar="TEXT", help="for a server (default: the task's)")


def _episodes(command: Commands) -> list[ArgumentParser]:
    collect = command("collect", "learning", "record episodes of an expert or a policy, as HDF5")
    collect.add_argument("--policy", default="expert", metavar="P", help=f"{POLICY} (default: expert)")
    collect.add_argument(
        "--noise", type=float, default=0.0, metavar="SHARE", help="to disturb the actions, from 0 to 1"
    )
    evaluate = command("evaluate", "learning", "run policies on the same held-out episodes, and compare them")
    evaluate.add_argument("--policy", action="append", required=True, metavar="P", help=f"{POLICY}; repeat it")
    evaluate.add_argument("--record", action="store_true", help="also keep every episode, as HDF5")
    collect.add_argument("--keep-failures", action="store_true", help="record failed episodes too")
    for sub, split in ((collect, "training"), (evaluate, "held_out")):
        sub.add_argument("task", type=str.lower, choices=TASKS)
        sub.add_argument("--episodes", type=int, default=20, metavar="N", help="default: 20")
        sub.add_argument("--split", choices=("training", "held_out"), default=split, help=f"default: {split}")
        sub.add_argument("--images", type=int, nargs="?", const=256, default=0, metavar="PIXELS", help="256 if bare")
        sub.add_argument("--workers", type=int, default=1, metavar="N", help="above 1, a private Ray on loopback")
        sub.add_argument("--address", metavar="HOST:PORT", help="of a Ray cluster")
        _setting(sub)
        _asking(sub)
    return [collect, evaluate]


def _dataset(parent: ArgumentParser) -> None:
    command = Commands(parent)
    inspect = command("inspect", "learning_data", "say what files of episodes hold", out=False)
    inspect.add_argument("--segments", action="store_true", help="list their segments too")
    convert = command("import", "learning_data", "convert i4h's HDF5 files, or Keyhole's bags, into episodes")
    convert.set_defaults(command="convert")
    convert.add_argument("--twin", type=Path, help="of an i4h file (default: the one in the run.json beside it)")
    convert.add_argument("--goal", metavar="BRANCH", help="of that twin (default: the main route's)")
    convert.add_argument(
        "--alignment", choices=("after", "before"), default="after", help="of an i4h row's observation"
    )
    convert.add_argument(
        "--images", type=int, default=256, metavar="PIXELS", help="of a bag's; 0 is none (default: 256)"
    )
    convert.add_argument("--success", action="store_true", help="label a bag of the arms as a success")
    export = command("export", "learning_data", "write episodes as a LeRobot dataset; nothing is uploaded")
    export.add_argument("--format", choices=("v3.0", "v2.1"), default="v3.0", help="v2.1 is for GR00T (default: v3.0)")
    export.add_argument("--instruction", metavar="TEXT", help="default: the task's")
    for sub in (convert, export):
        sub.add_argument("--keep-failures", action="store_true", help="take failed episodes too")
    for sub in (inspect, convert, export):
        sub.add_argument("files", type=Path, nargs="+", metavar="FILE", help="or a run's folder")


def _training(parent: ArgumentParser) -> list[ArgumentParser]:
    command = Commands(parent)
    clone = command("clone", "learning_training", "fit a small chunked policy to demonstrations")
    clone.add_argument("data", type=Path, nargs="+", metavar="DATA", help="exported datasets, or files of episodes")
    clone.add_argument("--inputs", metavar="A,B", help="state, guidance, image, or groups (default: see the manual)")
    clone.add_argument("--chunk", type=int, metavar="N", help="actions at a time (default: 4; for the appendix 8)")
    clone.add_argument("--steps", type=int, default=10_000, metavar="N", help="of the optimiser (default: 10000)")
    ppo = command("ppo", "learning_training", "improve a checkpoint with PPO")
    ppo.add_argument("--task", type=str.lower, choices=TASKS, help="default: the checkpoint's")
    ppo.add_argument("--steps", type=int, default=400_000, metavar="N", help="at 30 Hz, in all (default: 400000)")
    ppo.add_argument("--envs", type=int, default=16, metavar="N", help="episodes side by side (default: 16)")
    _setting(ppo)
    export = command("export", "learning_training", "write a checkpoint's policy alone, without its training state")
    for sub in (ppo, export):
        sub.add_argument("checkpoint", type=Path, metavar="CHECKPOINT", help="or a training run's folder")
    return [clone, ppo]


def declare(command: Commands) -> None:
    resumable = _episodes(command)
    _dataset(command("dataset", "learning_data", "inspect, import and export episodes", out=False))
    resumable += _training(command("train", "learning_training", "clone, improve and export a policy", out=False))
    for sub in resumable:
        sub.add_argument("--seed", type=int, default=0, metavar="S", help="default: 0")
        sub.add_argument("--resume", action="store_true", help="go on with the run in --out")
    drive = command("drive", "learning", "run a policy on the topics of a graph that is up", out=False)
    drive.add_argument("cell", type=Path, metavar="CELL", help="the graph's")
    drive.add_argument("--policy", required=True, metavar="P", help=POLICY.removeprefix("expert, reflex, "))
    drive.add_argument("--duration", type=float, default=20.0, metavar="S", help="default: 20")
    drive.add_argument("--domain", type=int, metavar="N", help="default: ROS_DOMAIN_ID")
    _asking(drive)
