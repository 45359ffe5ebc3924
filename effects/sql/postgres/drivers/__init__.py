"""Wrappers for psycopg, psycopg2 and asyncpg."""
