"""Git, export and the protocol client: commit -> choices."""
