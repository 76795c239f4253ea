"""What the commands share: a project, its history, a device held for it, and the pairs taken there."""
