"""What is timed: layers, their operands and right outputs, and the lists and models that they come from."""
