"""What the scripts that run other people's code on the drop-in share."""
