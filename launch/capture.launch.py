"""A RealSense D405, or a recording of one. If the cell has arms, their graph runs too."""

from pathlib import Path

from launch import LaunchContext, LaunchDescription
from launch.actions import OpaqueFunction, Shutdown

from keyhole.loop.results import new_folder
from keyhole.spec.cell_file import CellSpec
from keyhole_ros.launching import declare, description, process, typed

ARGUMENTS = {
    "recording": ("", "A recording to play, in place of a camera."),
    "camera": ("", "Its name, if the cell has several."),
    "serial": ("", "Of the camera, if several are connected."),
    "duration": ("0", "Seconds to record into out/recording. Default: 6 of a camera, or all of a recording."),
}


def camera(context: LaunchContext, graph: OpaqueFunction) -> list:
    given = context.launch_configurations
    arms = bool(CellSpec.load(Path(given["cell"])).arms)
    if given["script"] and not arms:
        raise ValueError(f"{given['cell']}: a script needs a cell with arms")
    values = {key: given[key] for key in ("cell", "recording", "camera", "serial")}
    values |= {"duration": float(given["duration"]), "in_graph": arms}
    if given["out"]:
        values["out"] = str(new_folder(Path(given["out"]), records=arms, more=["recording"]) / "recording")
    parameters = [typed({key: value for key, value in values.items() if value})]
    ended = Shutdown(reason="the capture node ended")
    node = process(context, "keyhole_ros", "capture", parameters=parameters, on_exit=ended)
    return [graph, node] if arms else [node]


def generate_launch_description() -> LaunchDescription:
    *common, graph = description("capture.yaml", "enable").entities
    return LaunchDescription([*common, *declare(ARGUMENTS), OpaqueFunction(function=camera, args=[graph])])
