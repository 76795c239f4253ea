"""A runner that is a team's own command, which exchanges JSON Lines with tilewatch."""
