# Prints where this Python keeps its packages and programs.
import sys

# No module of the project may stand in for one of those below.
sys.path[:] = [entry for entry in sys.path if entry]

import json
import os
import site
import sysconfig

sites = site.getsitepackages()
scripts = [os.path.dirname(sys.executable), sysconfig.get_path("scripts")]
if site.ENABLE_USER_SITE:
    sites.append(site.getusersitepackages())
    scripts.append(os.path.join(site.getuserbase(), "bin"))
version = f"{sys.version_info.major}.{sys.version_info.minor}"
name = "pypy" if sys.implementation.name == "pypy" else "python"
threading = "t" if "t" in sys.abiflags else ""

# A line of its own, since a package may print as Python starts.
print("\n" + json.dumps({
    "executable": sys.executable,
    "prefix": os.path.realpath(sys.prefix),
    "version": f"{version}.{sys.version_info.micro}",
    "names": ["python", "python3", name + version],
    "library": f"lib/{name}{version}{threading}/site-packages",
    "sites": [os.path.realpath(entry) for entry in sys.path if entry in sites],
    "scripts": sorted({os.path.realpath(folder) for folder in scripts}),
}))
