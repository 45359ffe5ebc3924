"""Which shell lines change a database that has no snapshot. None of these is run."""

import sys

from support.in_process.effect_run import EffectRun
from takeback.effects import commands
from takeback.effects.commands import known_database, outward

COUNTED = {
    "npx prisma migrate reset --force": "prisma migrate reset",
    "cd web && pnpm --filter api exec prisma db push --accept-data-loss": "prisma db push",
    "yarn prisma migrate dev --name x": "prisma migrate dev",
    "npx dotenv -e .env.local -- npx prisma@6 migrate deploy": "prisma migrate deploy",
    "bunx --bun drizzle-kit push": "drizzle-kit push",
    "npm run db:reset": "npm run db:reset",
    "pnpm db:push": "pnpm db:push",
    "make -C api migrate": "make migrate",
    ".venv/bin/python3 manage.py makemigrations && ./manage.py migrate": "manage.py migrate",
    "uv run python src/manage.py flush --noinput": "manage.py flush",
    "python -m django migrate shop zero": "django migrate",
    "docker compose -f dev.yml exec -T -e A=b web python manage.py migrate": "manage.py migrate",
    "docker-compose run --rm web sh -c 'bundle exec rails db:create db:migrate'": "rails db:migrate",
    "bin/rails db:reset": "rails db:reset",
    "poetry run alembic -c x.ini downgrade -1": "alembic downgrade",
    "flask --app shop db upgrade": "flask db upgrade",
    "npx knex --knexfile k.js migrate:latest": "knex migrate:latest",
    "npx sequelize-cli db:migrate:undo:all": "sequelize-cli db:migrate:undo:all",
    "npx typeorm -d src/data.ts migration:run": "typeorm migration:run",
    "php artisan migrate:fresh --seed": "artisan migrate:fresh",
    "./vendor/bin/sail artisan migrate": "artisan migrate",
    "php bin/console doctrine:schema:update --force": "console doctrine:schema:update --force",
    "mix do deps.get + ecto.reset": "mix ecto.reset",
    "./mvnw -q flyway:clean": "mvnw flyway:clean",
    "cargo sqlx database reset -y": "sqlx database reset",
    'goose -dir db postgres "$URL" up': "goose up",
    "migrate -path db -database $URL down 1": "migrate down",
    "npx supabase db reset": "supabase db reset",
    "sudo -u postgres dropdb -h localhost shop": "dropdb",
    "pg_restore -h localhost -cd shop x.dump": "pg_restore",
    "docker compose down --remove-orphans -v": "docker compose down -v",
    "docker compose -p shop down --volumes && docker compose up -d": "docker compose down --volumes",
    "docker rm -fv db": "docker rm -v",
    "docker volume ls -q | xargs docker volume rm": "docker volume rm",
    "psql -h localhost -tAc 'select 1; DELETE FROM orders'": "psql",
    "psql $DATABASE_URL -c 'select 1' --command='drop schema public cascade'": "psql",
    "psql -c 'with gone as (delete from a returning *) select count(*) from gone'": "psql",
    "psql -c 'update \"Order\" set n = 1'": "psql",
    "psql -c '\\copy a (b) from x.csv'": "psql",
    'psql -c "$SQL"': "psql",
    "psql -v ON_ERROR_STOP=1 -f schema.sql": "psql",
    "psql shop < dump.sql 2>&1 | tail": "psql",
    "gunzip -c dump.gz | docker exec -i db psql -U app > /dev/null": "psql",
    "docker compose exec -T db sh -c 'psql -U app' < dump.sql": "psql",
    "echo 'truncate a' | psql": "psql",
    "psql <<'SQL'\n-- it's time\nALTER TABLE a DROP b;\nSQL": "psql",
    "mysql -h db -uroot -e 'drop database shop'": "mysql",
    "mongosh shop --eval 'db.dropDatabase()'": "mongosh",
}
HARMLESS = [
    "npx prisma migrate status; npx prisma generate; npx prisma db pull; npx prisma migrate diff",
    "npx prisma migrate dev --create-only",
    "npx drizzle-kit generate",
    "npm run db:generate; npm test; pnpm add prisma migrate; yarn add knex; make test",
    "python manage.py makemigrations; python manage.py showmigrations; python manage.py sqlmigrate shop 0001",
    "python manage.py migrate --plan; python manage.py migrate --check; python manage.py help migrate",
    "python manage.py test migrate",
    "bin/rails db:migrate:status; rails db:schema:dump; rails db:test:prepare; rails g migration x",
    "rake db:migrate RAILS_ENV=test",
    "alembic upgrade head --sql; alembic revision -m upgrade; alembic current",
    "php artisan migrate --pretend; php artisan migrate:status",
    "mix ecto.migrations; mix ecto.gen.migration x",
    "sqlx migrate run --dry-run; sqlx migrate info; goose status; goose create up sql; flyway info",
    "supabase db push --dry-run; supabase db diff; supabase stop",
    "docker compose down; docker compose up -d; docker volume ls; docker run -v a:/b image ls; docker rm db",
    "docker compose exec db ls -v down",
    "dropdb --help; pg_restore -l x.dump; pg_restore -f - x.dump; pg_dump shop > x.sql",
    "psql -l; psql --version; psql -c '\\dt'; psql -h localhost -U app -d shop",
    "psql -c \"select 'drop table a', updated, replace(a, 'b', 'c') from deletes for update\" | head",
    "psql -c 'explain delete from a'; psql -c '\\copy (select a from b) to x.csv'",
    "cat ids | psql -c 'select 1'; echo 'select 1' | psql; psql < /dev/null",
    "psql <<SQL\n-- drop table a;\nselect 1;\nSQL",
    "mysql -e 'show create table a'; mongosh --eval 'db.a.find()'",
    "echo prisma migrate reset; git commit -m 'rails db:migrate'; grep -r dropdb .",
]


def named(line, unprotected="mysql://db/shop"):
    return [why.split("`")[1] for _, why in outward.in_line(line, unprotected)]


def test_resets_migrations_and_volume_removals_are_found_in_real_lines():
    assert {line: named(line) for line in COUNTED} == {line: [name] for line, name in COUNTED.items()}


def test_what_only_reads_or_plans_does_not_count():
    assert {line: named(line) for line in HARMLESS if named(line)} == {}


def test_nothing_counts_when_every_database_is_protected():
    assert [line for line in COUNTED if named(line, "")] == []


def test_every_row_of_the_table_is_found():
    table = known_database.CHANGES_DATABASE
    lines = [f"{program} {each.replace('*', 'x')}" for program in table for each in table[program]]
    assert [line for line in lines if not named(line)] == []


def test_a_long_line_is_read_by_the_same_rules():
    assert named(f"psql <<SQL\n{'select 1;' * 1000}\ndrop table a;\nSQL") == ["psql"]


def test_the_rollback_names_the_command_and_the_database(tmp_path):
    effect_run = EffectRun(tmp_path)
    (tmp_path / "manage.py").touch()
    migrate = [sys.executable, tmp_path / "manage.py", "migrate"]
    with effect_run.recording():
        commands.run(migrate, check=True)
        with effect_run.recorder.log.transaction() as log:
            outward.note(effect_run.run, log, "dropdb shop")
        assert effect_run.rollback() == []
        with effect_run.recorder.log.transaction() as log:
            log.state.unprotected_databases = [{"name": "postgresql://db/shop", "why": "It is elsewhere."}]
            outward.note(effect_run.run, log, "psql postgresql://me:hunter22@db/shop -f x; mysql -phunter22 < x")
        commands.run(migrate, check=True)
    said = "It is irreversible: `{}` {}, and takeback has no snapshot of postgresql://db/shop."
    assert effect_run.rollback(force=True) == [
        said.format("manage.py migrate", "changes a database"),
        said.format("mysql", "may write to a database"),
        said.format("psql", "may write to a database"),
    ]
    assert "hunter22" not in effect_run.journal
