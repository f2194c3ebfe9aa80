# Leads editable installs to the workspace in a Python that has no layer there, such as one that a
# command names by its full path. Types are in comments, so that Python 2 can read it too.
import os
import sys

# The driver fills these in.
CHECKOUT, WORKSPACE = "", ""


def moved(path, may_be_gone=False):
    # type: (str, bool) -> str
    real = os.path.join(os.path.realpath(path), "")
    if "/site-packages/" in real or real.startswith(WORKSPACE) or not real.startswith(CHECKOUT):
        return path
    ours = os.path.normpath(WORKSPACE + real[len(CHECKOUT):])
    return ours if os.path.exists(os.path.dirname(ours) if may_be_gone else ours) else path


here = os.path.dirname(__file__)
sys.path[:] = [moved(entry) for entry in sys.path if entry != here]
for name, finder in list(sys.modules.items()):
    if name.startswith("__editable__"):
        for package, path in getattr(finder, "MAPPING", {}).items():
            finder.MAPPING[package] = moved(path, may_be_gone=True)
        for paths in getattr(finder, "NAMESPACES", {}).values():
            paths[:] = map(moved, paths)

# This module has taken the place of any other of its name.
own = sys.modules.pop(__name__)
try:
    __import__(__name__)
except ImportError:
    sys.modules[own.__name__] = own
