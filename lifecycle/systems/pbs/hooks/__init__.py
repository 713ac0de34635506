"""PBS's hooks: the script that PBS runs, and what the command that it calls makes of each event."""
