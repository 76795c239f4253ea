from tilewatch.workloads.stand_ins import former_stand_ins_of, stand_ins_of


def last_resort(layers):
    """The layers that go on in the records of heuristics that have neither shipped ops nor unsigned bytes."""
    for layer in layers:
        if layer.former_stand_in:
            yield from former_stand_ins_of(layer)
        elif layer.stand_in:
            yield from last_resort(stand_ins_of(layer))
        else:
            yield layer
