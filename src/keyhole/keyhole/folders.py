"""Where the shipped files and the user's cache are."""

import os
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
    root = Path(os.environ.get("KEYHOLE_CACHE") or platformdirs.user_cache_dir("keyhole"))
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    (root / name).mkdir(mode=0o700, exist_ok=True)
    return root / name
