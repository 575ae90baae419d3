"""Reaching Ray, and learning what its nodes have before any work is sent to them."""

import os
import secrets
import site
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest.mock import patch

import filelock

from secondthoughts.activations import UserError
from secondthoughts.activations.errors import first_line

OBJECT_STORE_BYTES = 200_000_000
"""Only plans pass through it. Results go to disk."""
SECONDS_FOR_A_CHECK = 120


@dataclass(frozen=True)
class Node:
    """What a machine of the cluster has."""

    cores: int
    memory: int
    gpus: int
    gpu_memory: int
    """The bytes of its smallest GPU."""


def node_of(entry: dict[str, Any], gpu_memory: int = 0) -> Node:
    """Reads an entry of `ray.nodes()`."""
    cores, memory, gpus = (int(entry["Resources"].get(name, 0)) for name in ("CPU", "memory", "GPU"))
    return Node(cores, memory, gpus, gpu_memory)


def private_environment(home: Path) -> dict[str, str]:
    """Returns the variables under which Ray listens on loopback, only to us, and reports to nobody.

    Even with usage reports off, Ray asks the clouds' metadata addresses where it is, unless the home folder holds a
    cluster's configuration. So its services get another home, with an empty one.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    homes = {"HOME": str(home), "USERPROFILE": str(home), "PYTHONUSERBASE": site.getuserbase()}
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    return homes | token | {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Connects to the cluster at this address, or else starts a Ray of our own."""
    # We and the workers need the real home again, for the model cache and the hub's token.
    homes = dict.fromkeys(("HOME", "USERPROFILE"), str(Path.home()))
    private: dict[str, Any] = {
        "include_dashboard": False,
        "object_store_memory": OBJECT_STORE_BYTES,
        "runtime_env": {"env_vars": homes},
    }
    with (
        tempfile.TemporaryDirectory() as home,
        patch.dict(os.environ, {} if address else private_environment(Path(home))),
    ):
        import ray

        try:
            ray.init(address or "local", log_to_driver=False, logging_level="ERROR", **{} if address else private)
        except (ray.exceptions.RayError, ConnectionError, ValueError, RuntimeError) as error:
            raise UserError(f"Ray could not be reached at {address or 'this machine'}: {error}") from error
        os.environ.update(homes)
        try:
            yield
        finally:
            ray.shutdown()


def check_nodes(folder: Path) -> list[Node]:
    """Returns the nodes that can work. Refuses a cluster where any lacks this release, or cannot share the folder."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    alive = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    if not alive:
        raise UserError("No node of the cluster has a CPU to work with. Start its workers first.")
    inspect, nodes = ray.remote(num_cpus=0, max_calls=1)(_inspect_node), []
    with tempfile.TemporaryDirectory(prefix=".check-", dir=folder) as shared:
        asked = [
            inspect.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(
                Path(shared).resolve() / node["NodeID"], bool(node["Resources"].get("GPU"))
            )
            for node in alive
        ]
        for node, answer in zip(alive, asked, strict=True):
            name = f"The node {node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
            try:
                release, gpu_memory = ray.get(answer, timeout=SECONDS_FOR_A_CHECK)
            except ray.exceptions.RayError as error:
                raise UserError(f"{name} cannot run secondthoughts: {cause_of(error)}") from error
            if release != version("secondthoughts"):
                raise UserError(f"{name} has secondthoughts {release}, and this is {version('secondthoughts')}.")
            if node["NodeID"] not in (entry.name for entry in Path(shared).iterdir()):
                raise UserError(
                    f"{name} cannot write to, or lock a file in, this machine's {folder.resolve()}. For a cluster, "
                    "`out` must be on a file system with locks that every node mounts at the same path."
                )
            nodes.append(node_of(node, gpu_memory))
    return nodes


def _inspect_node(mark: Path, has_gpus: bool) -> tuple[str, int]:
    """Runs on a node. Leaves its mark if it can, and returns its release and the bytes of its smallest GPU."""
    if mark.parent.is_dir():
        with suppress(OSError, NotImplementedError), filelock.FileLock(mark.with_suffix(".lock")):
            mark.touch()
    if not has_gpus:
        return version("secondthoughts"), 0
    # Unlike torch, it sees the GPUs that Ray has not given to this task.
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    return version("secondthoughts"), 2**20 * min(map(int, subprocess.check_output(query).split()))


def cause_of(error: BaseException) -> str:
    """Returns the error on one line, without the traceback that Ray adds."""
    cause = getattr(error, "cause", None) or error
    text = first_line(cause)
    return text if isinstance(cause, UserError) else f"{type(cause).__name__}: {text}"
