"""The four built-in ops: their layers, operands and references."""
