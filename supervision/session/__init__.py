"""Reading what a supervised agent prints."""
