"""Where the shipped files and the user's cache are. `python -m keyhole.folders` prints the former."""

import os
import tempfile
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).resolve().parent


def shipped(relative: str) -> Path:
    """A path under `config/`, `urdf/` or `rviz/`, in a checkout, a wheel or a colcon install."""
    checkout = _PACKAGE.parents[2]
    roots = [checkout] if (checkout / "colcon.meta").exists() else []
    roots.append(_PACKAGE / "share")
    prefixes = os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)
    roots += [Path(prefix, "share", "keyhole_bringup") for prefix in prefixes if prefix]
    for root in roots:
        if (root / "urdf").is_dir():
            return root / relative
    raise FileNotFoundError("Keyhole's config/ and urdf/ are missing; build and source keyhole_bringup")


def cache(name: str) -> Path:
    """A cache folder that only this user can read: baked fields show a patient's anatomy."""
    if chosen := os.environ.get("KEYHOLE_CACHE"):
        return _writable(Path(chosen), name)
    try:
        return _writable(Path(platformdirs.user_cache_dir("keyhole")), name)
    except OSError:  # a home that is read-only or absent, as in many containers
        root = Path(tempfile.gettempdir(), f"keyhole-cache-{os.getuid()}")
    root.mkdir(mode=0o700, exist_ok=True)
    # Anyone could have made that folder first, and what is in a cache gets run.
    found = root.lstat()
    if found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise PermissionError(f"{root}: is not yours alone; set KEYHOLE_CACHE to a folder that is")
    return _writable(root, name)


def _writable(root: Path, name: str) -> Path:
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    (root / name).mkdir(mode=0o700, exist_ok=True)
    # Where it cannot write, numba would cache beside the source, and miss changes to what a kernel calls.
    if not os.access(root / name, os.W_OK):
        raise PermissionError(f"{root / name}: is read-only; set KEYHOLE_CACHE to a folder that you can write")
    return root / name


if __name__ == "__main__":
    print(shipped(""))
