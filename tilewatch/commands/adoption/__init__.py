"""Sets up a team's own repository, and checks it."""
