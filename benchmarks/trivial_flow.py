"""The least that any scan must do: a flow that starts the workers and loads the networks."""

import sys
from contextlib import closing


def load_networks(workspace: str, model: str) -> None:
    import json

    from covidscreen.features.backbone import Backbone
    from covidscreen.features.loaded import use_engines
    from covidscreen.storage import open_storage

    storage = open_storage(workspace)
    listed = json.loads(storage.read(f"models/{model}/1.json"))["backbones"]
    with use_engines(storage, [Backbone(**backbone) for backbone in listed], "fast"):
        pass


def main() -> None:
    from covidscreen_flows.server.process import ServerProcess

    # covidscreen's own quick server, since Prefect's ephemeral one would flatter the comparison.
    with ServerProcess() as server:
        server.start()
        from prefect import flow

        from covidscreen.cluster.dispatch import Cluster
        from covidscreen.options import ClusterOptions
        from covidscreen.progress import Observer
        from covidscreen_flows.server.connection import connected

        @flow
        def trivial() -> None:
            with closing(Cluster(ClusterOptions(), Observer())) as cluster:
                cluster.slots()
                cluster.client.run(load_networks, *sys.argv[1:])

        with connected(server):
            trivial()


if __name__ == "__main__":
    main()
