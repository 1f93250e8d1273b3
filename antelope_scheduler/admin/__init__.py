"""What an operator does: find, count and change tasks, audit, erase and back up."""
