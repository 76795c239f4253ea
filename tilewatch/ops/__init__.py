"""The ops that come with tilewatch. They are written as a team writes its own, and run as those do."""
