"""Makes a conda environment with py-rattler."""

import asyncio
from typing import Any, Dict

import rattler


async def _create(request: Dict[str, Any]) -> None:
    config = rattler.Config.load_from_default_locations("pixi")  # rattler's own config.toml, and then pixi's
    gateway = rattler.Gateway.from_config(config)
    channels = [request["channel"]]
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(channels, request["packages"], gateway=gateway, virtual_packages=machine)
    for build in request["unsolved"]:
        answers = await gateway.query(channels, [rattler.Subdir.current(), "noarch"], [build], recursive=False)
        matches = [record for answer in answers for record in answer]
        if not matches:
            raise LookupError("{} is not in {}".format(build, request["channel"]))
        records.append(matches[0])
    await rattler.install(records, request["prefix"], show_progress=False, config=config)


def main(request: Dict[str, Any]) -> None:
    asyncio.run(_create(request))
