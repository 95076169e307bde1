"""Usage: fetch_python.py VERSION FOLDER CACHE. venv.sh runs this, on whichever Python it has."""

import asyncio
import sys
from pathlib import Path

import rattler


async def fetch(version, folder, cache):
    records = await rattler.solve(
        ["conda-forge"],
        [f"python={version}"],
        gateway=rattler.Gateway(cache_dir=Path(cache, "index")),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, folder, cache_dir=Path(cache, "packages"), show_progress=False)


asyncio.run(fetch(*sys.argv[1:]))
