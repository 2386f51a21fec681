"""For colcon. pip uses the pyproject.toml at the repository's root."""

from pathlib import Path

from setuptools import find_packages, setup

NODES = sorted(path.stem for path in Path("keyhole_ros/nodes").glob("[a-z]*.py"))

setup(
    name="keyhole_ros",
    version="0.1.0",
    packages=find_packages(),
    package_data={"": ["py.typed"]},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/keyhole_ros"]),
        ("share/keyhole_ros", ["package.xml"]),
    ],
    entry_points={"console_scripts": [f"{node} = keyhole_ros.nodes.{node}:main" for node in NODES]},
)
