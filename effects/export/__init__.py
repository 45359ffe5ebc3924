"""`takeback export`: copying files and databases out of the store."""
