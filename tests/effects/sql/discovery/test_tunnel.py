"""A database behind a tunnel, from the start of a run to its rollback."""

import socket

import pytest

from support.servers.postgres import running_postgres


def assert_never_contacted(tunnel):
    tunnel.setblocking(False)
    with pytest.raises(BlockingIOError):
        tunnel.accept()


def test_a_tunnel_is_never_contacted_and_a_migration_through_it_is_named(project):
    with socket.create_server(("127.0.0.1", 0)) as tunnel:
        place = f"127.0.0.1:{tunnel.getsockname()[1]}/shop"
        (project / ".env").write_text(f"DATABASE_URL=postgres://me:hunter22@{place}\n")
        project.sh("echo 'touch $1' > manage.py && chmod +x manage.py")
        started = project.run("./manage.py makemigrations")
        assert place in started.stderr and "not PostgreSQL" in started.stderr
        project.takeback("rollback", "--yes")

        project.run("./manage.py migrate")
        done = project.takeback("rollback", "--yes", expect=3)
        assert f"takeback has no snapshot of postgresql://{place}" in " ".join((done.stdout + done.stderr).split())
        assert not (project / "migrate").exists()
        assert_never_contacted(tunnel)


@pytest.mark.long
@pytest.mark.server
def test_a_tunnel_that_takes_the_port_later_gets_no_restore(project):
    with running_postgres(tcp=True) as server:
        database = server.new_database()
        database.sql("create table a as select 1 as n")
        (project / ".env").write_text(f"DATABASE_URL={server.tcp_url(database.name)}\n")
        project.run(f"{database.psql} -c 'delete from a'")
    with socket.create_server(("127.0.0.1", server.port)) as tunnel:
        project.takeback("rollback", "--dry-run", "--force", expect=None)
        project.takeback("diff", expect=None)
        done = project.takeback("rollback", "--yes", "--force", expect=3)
        assert "not PostgreSQL" in " ".join((done.stdout + done.stderr).split())
        assert_never_contacted(tunnel)
