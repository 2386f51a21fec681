"""A ROS domain of a simulation's own, on loopback, so that it can reach no robot and no other simulation."""

import errno
import os
import random
import socket

from keyhole import folders
from keyhole.errors import InputError

PRIVATE_DOMAINS = range(30, 102)  # higher ones share ports with Linux's ephemeral range
_UNSET = ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "ROS_LOCALHOST_ONLY", "ROS_SUPER_CLIENT", "CYCLONEDDS_URI")
_claims: list[socket.socket] = []


def _bind(port: int) -> socket.socket | None:
    claim = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    try:
        claim.bind(("127.0.0.1", port))
    except OSError as error:
        claim.close()
        if error.errno != errno.EADDRINUSE:
            raise InputError(f"the loopback interface is not usable: {error.strerror}") from None
        return None
    return claim


def claim_domain(wanted: int | None = None) -> int:
    """A domain that is this process's until it ends. Unless `wanted`, one with no node in it on this machine."""
    if wanted is not None and not 0 <= wanted <= 232:
        raise InputError(f"a ROS domain is from 0 to 232, got {wanted}")
    others = [domain for domain in PRIVATE_DOMAINS if str(domain) != os.environ.get("ROS_DOMAIN_ID")]
    for domain in random.sample(others, len(others)) if wanted is None else [wanted]:
        # DDS gives each domain 250 ports. It uses the tenth on for its nodes, and never the fifth.
        first = 7400 + 250 * domain
        probes = [_bind(first + 10 + 2 * node) for node in range(8 * (wanted is None))]
        for probe in filter(None, probes):
            probe.close()
        if all(probes) and (claim := _bind(first + 5)):
            _claims.append(claim)
            return domain
    raise InputError(
        "every private ROS domain is taken" if wanted is None else f"a simulation already has domain {wanted}"
    )


def isolated_environment(domain: int) -> dict[str, str]:
    """This process's environment, changed so that ROS uses `domain` and only loopback."""
    environment = {key: value for key, value in os.environ.items() if key not in _UNSET}
    fast_dds = "fastrtps" in environment.get("RMW_IMPLEMENTATION", "rmw_fastrtps_cpp")
    # Under LOCALHOST, Fast DDS still listens on every interface. A profile is what closes them.
    profile = str(folders.shipped("config/loopback_dds.xml"))
    return environment | {
        "ROS_DOMAIN_ID": str(domain),
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "SYSTEM_DEFAULT" if fast_dds else "LOCALHOST",
        "FASTRTPS_DEFAULT_PROFILES_FILE": profile,
        "FASTDDS_DEFAULT_PROFILES_FILE": profile,
    }
