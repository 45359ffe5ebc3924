"""Reading a database's schema with `pg_dump`."""
