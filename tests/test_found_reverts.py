"""What a revert, a viewer and a bucket get of the changes in a database that was found and not tracked."""
