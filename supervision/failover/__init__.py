"""Move a run to another machine, with never two of its agents alive."""
