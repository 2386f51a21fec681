"""For colcon. pip uses the pyproject.toml at the repository's root."""

from setuptools import find_packages, setup

setup(
    name="keyhole",
    version="0.1.0",
    packages=find_packages(),
    package_data={"": ["py.typed", "*.html", "*.js", "*.css"]},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/keyhole"]),
        ("share/keyhole", ["package.xml"]),
    ],
    entry_points={"console_scripts": ["keyhole = keyhole.cli.main:main"]},
)
