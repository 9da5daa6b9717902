"""Starts a head and several workers on this machine, on loopback alone, to try `submit`.

    python cluster/local.py --workers 2

It prints the address and the token. While it runs, type `lose` to kill a worker's node.
Ctrl-C or the end of input shuts it down.
"""

import argparse
import contextlib
import os
import socket
import sys
from pathlib import Path

from orchestrator.execution.privacy import private_ray

STORE_BYTES = 100 * 2**20


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--cpus", type=int, default=1, help="for each worker")
    parser.add_argument("--gpus", type=int, default=0, help="for each worker")
    options = parser.parse_args()
    # Jobs run `python`, which must be this one.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with private_ray():
        from ray.cluster_utils import Cluster

        def node(**resources: object) -> dict[str, object]:
            ports = {"dashboard_agent_listen_port": free_port(), "node_ip_address": "127.0.0.1"}
            return {"object_store_memory": STORE_BYTES, **ports, **resources}

        port = free_port()
        head = node(num_cpus=0, num_gpus=0, include_dashboard=True, dashboard_port=port)
        cluster = Cluster(initialize_head=True, head_node_args=head)
        try:
            each = {"num_cpus": options.cpus, "num_gpus": options.gpus}
            workers = [cluster.add_node(**node(**each)) for _ in range(options.workers)]
            print(f"address: http://127.0.0.1:{port}")
            print(f"RAY_ADDRESS: {cluster.address}")
            print(f"RAY_AUTH_TOKEN: {os.environ['RAY_AUTH_TOKEN']}", flush=True)
            with contextlib.suppress(KeyboardInterrupt):
                for line in sys.stdin:
                    if line.strip() == "lose" and workers:
                        cluster.remove_node(workers.pop(), allow_graceful=False)
                        print(f"workers left: {len(workers)}", flush=True)
        finally:
            cluster.shutdown()


if __name__ == "__main__":
    main()
