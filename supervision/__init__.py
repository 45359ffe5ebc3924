"""Starting, watching, holding and ending the process of a run."""
