"""A command's pieces of work, the workshop in which a machine does them, and who hands them out."""
