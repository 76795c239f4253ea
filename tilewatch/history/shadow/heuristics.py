"""On the heuristics command's path, after the exported tree and before the installed package.

Without it, a commit that lacks its own `heuristics` would silently be answered by tilewatch's.
"""

raise ModuleNotFoundError("this commit has no module 'heuristics', or lacks its __init__.py")
