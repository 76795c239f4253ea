"""A lab's commands, run from another folder."""

import copy


def at(lab, root):
    moved = copy.copy(lab)
    moved.root = root
    return moved


def clone(lab, name, *options):
    lab.git("clone", *options, lab.root.as_uri(), str(lab.root.parent / name))
    return at(lab, lab.root.parent / name)
