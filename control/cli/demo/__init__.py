"""`takeback demo`: its project, its services and its tour."""
