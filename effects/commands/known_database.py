"""The well-known commands that reset or migrate a database, or remove the volume that holds one."""

import re

from takeback.effects.commands.known import UNSEEN, by_program

_CHANGES = "changes a database"
_REMOVES_VOLUME = "removes volumes"
_SCRIPTS = (
    "migrate, migrate:dev, migrate:deploy, migrate:reset, migrate:up, migrate:down, migration:run, migration:revert, "
    "db:migrate, db:push, db:reset, db:drop, db:seed, db:setup, db:rollback, prisma:migrate, prisma:push, prisma:reset"
)
_TARGETS = "migrate, migrate-up, migrate-down, db-migrate, db-reset, reset-db, resetdb, db-drop"


def _each(start: str, endings: str) -> str:
    return ", ".join(start + ending for ending in endings.replace(",", "").split())


CHANGES_DATABASE = by_program(
    # As in `known`. With no subcommand, it is the program itself.
    ("prisma", _each("migrate ", "dev deploy reset resolve") + ", " + _each("db ", "push seed execute"), _CHANGES),
    ("drizzle-kit", "push, push:pg, push:mysql, migrate", _CHANGES),
    ("knex", _each("migrate:", "latest up down rollback") + ", seed:run", _CHANGES),
    ("sequelize sequelize-cli", _each("db:", "migrate migrate:undo migrate:undo:all drop seed seed:all"), _CHANGES),
    ("sequelize sequelize-cli", "db:seed:undo, db:seed:undo:all", _CHANGES),
    (
        "typeorm typeorm-ts-node-commonjs typeorm-ts-node-esm",
        "migration:run, migration:revert, schema:sync, schema:drop",
        _CHANGES,
    ),
    ("mikro-orm", _each("migration:", "up down fresh"), _CHANGES),
    ("mikro-orm", "schema:update --run, schema:drop --run, schema:fresh --run", _CHANGES),
    ("node-pg-migrate", "up, down, redo", _CHANGES),
    ("kysely", _each("migrate:", "latest up down rollback") + ", " + _each("migrate ", "latest up down"), _CHANGES),
    ("ace", _each("migration:", "run rollback reset refresh fresh") + ", db:wipe, db:seed", _CHANGES),
    ("manage.py django-admin django", "migrate, flush, loaddata, reset_db, reset_schema", _CHANGES),
    ("alembic", "upgrade, downgrade, stamp", _CHANGES),
    ("flask", "db upgrade, db downgrade, db stamp", _CHANGES),
    ("aerich", "upgrade, downgrade", _CHANGES),
    ("rails rake", _each("* db:", "migrate migrate:up migrate:down migrate:redo migrate:reset rollback"), _CHANGES),
    ("rails rake", _each("* db:", "reset drop drop:all purge setup prepare seed seed:replant truncate_all"), _CHANGES),
    ("rails rake", _each("* db:", "schema:load structure:load fixtures:load migrate:primary"), _CHANGES),
    ("artisan", "migrate, db:wipe, db:seed, " + _each("migrate:", "fresh refresh reset rollback"), _CHANGES),
    ("console", _each("doctrine:", "migrations:migrate database:drop fixtures:load") + ", d:m:m", _CHANGES),
    ("console", "doctrine:schema:update --force, doctrine:schema:drop --force", _CHANGES),
    ("mix", _each("* ecto.", "migrate rollback reset drop setup load"), _CHANGES),
    ("flyway", _each("* ", "migrate clean undo repair baseline"), _CHANGES),
    ("liquibase", _each("* ", "update rollback rollback-count drop-all dropAll"), _CHANGES),
    ("mvn mvnw", _each("* ", "flyway:migrate flyway:clean liquibase:update liquibase:dropAll"), _CHANGES),
    ("gradle gradlew", "* flywayMigrate, * flywayClean", _CHANGES),
    ("dotnet", "ef database update, ef database drop", _CHANGES),
    ("sqlx", "migrate run, migrate revert, " + _each("database ", "reset drop setup"), _CHANGES),
    ("sqlx", _each("db ", "reset drop setup"), _CHANGES),
    ("diesel", _each("migration ", "run revert redo") + ", database reset, database setup, setup", _CHANGES),
    ("sea-orm-cli", _each("migrate ", "up down fresh refresh reset"), _CHANGES),
    ("goose", _each("* ", "up up-by-one up-to down down-to redo reset"), _CHANGES),
    ("migrate", "up, down, drop, goto, force", _CHANGES),
    ("dbmate", "up, migrate, down, rollback, drop, load", _CHANGES),
    ("atlas", "migrate apply, migrate down, schema apply, schema clean", _CHANGES),
    ("sqitch", "deploy, revert, rebase", _CHANGES),
    ("supabase", "db reset, db push, migration up, migration down", _CHANGES),
    ("supabase", "stop --no-backup", _REMOVES_VOLUME),
    ("dropdb mongorestore", "", _CHANGES),
    ("mysqladmin", "* drop", _CHANGES),
    ("docker podman", "volume rm, volume remove, volume prune, system prune --volumes", _REMOVES_VOLUME),
    ("docker podman", "compose down -v, compose down --volumes, compose rm -v", _REMOVES_VOLUME),
    ("docker podman", "rm -v, rm --volumes, container rm -v, container rm --volumes", _REMOVES_VOLUME),
    ("docker-compose podman-compose sail", "down -v, down --volumes, rm -v", _REMOVES_VOLUME),
    # A script is not read, but these names leave no doubt.
    ("npm pnpm yarn bun", _each("run ", _SCRIPTS), _CHANGES),
    ("pnpm yarn bun", _SCRIPTS, _CHANGES),
    ("make just task", _each("* ", _TARGETS), _CHANGES),
)

CHANGES_NOTHING = {
    # Beside --dry-run and --help.
    **dict.fromkeys(("manage.py", "django-admin", "django"), ("--plan", "--check")),
    **dict.fromkeys(("alembic", "flask"), ("--sql",)),
    **dict.fromkeys(("rails", "rake", "make"), ("RAILS_ENV=test", "-n")),
    **dict.fromkeys(("prisma", "npm", "pnpm", "yarn", "bun"), ("--create-only",)),
    "artisan": ("--pretend", "--env=testing"),
    "drizzle-kit": ("--explain",),
    "goose": ("create",),
    "mongorestore": ("--dryRun",),
    "dropdb": ("--version", "-V", "-?"),
}

CLIENTS = ("psql", "mysql", "mariadb", "mongosh", "mongo", "pg_restore")
"""What they do depends on what they are given."""
H_IS_HOST = (*CLIENTS, "dropdb", "mysqladmin", "mongorestore")

_NOT_CODE = re.compile(r"'[^']*'|\"[^\"]*\"|--[^\n]*|/\*.*?\*/", re.DOTALL)
_WRITES = re.compile(
    r"(?:^|[;(]|\)|\banalyze\b)\s*(?:insert|update|delete|merge|replace)\s+[\w`]"
    r"|(?:^|;)\s*(?:truncate|drop|alter|create(?!\s+temp)|rename|grant|revoke|call|do|load|source)\s"
    r"|(?:^|;)\s*\\?copy\s+[\w.]+\s*(?:\([^)]*\)\s*)?from\b|\\(?:ir?|include|gexec)\b"
    r"|\A\s*\$",  # The shell fills it in.
    re.IGNORECASE | re.MULTILINE,
)
_WRITES_DOCUMENTS = re.compile(r"\.(drop|delete|remove|update|insert|replace|bulkWrite|findOneAnd)\w*\(")


def client_writes(program: str, arguments: list[str], stdin: str) -> bool:
    """Whether a database's client is given anything that writes.

    A file or a pipe is not read, and is taken to write.
    """
    if program == "pg_restore":
        return bool(_values(arguments, "d", "dbname")) and not {"-l", "--list"} & {*arguments}
    if program.startswith("mongo"):
        given = _values(arguments, "", "eval") or [stdin]
        has_file = any(word.endswith(".js") for word in arguments)
        return has_file or UNSEEN in given or any(map(_WRITES_DOCUMENTS.search, given))
    given = _values(arguments, "c", "command") if program == "psql" else _values(arguments, "e", "execute")
    files = _values(arguments, "f", "file") if program == "psql" else []
    if not given or files:
        given.append(stdin if set(files) <= {"-"} else UNSEEN)
    return UNSEEN in given or any(_WRITES.search(_code(each)) for each in given)


def _code(sql: str) -> str:
    return _NOT_CODE.sub(lambda match: " x " if match[0][0] in "'\"" else " ", sql)


def _values(arguments: list[str], letter: str, name: str) -> list[str]:
    """The values of one option, also where it ends a cluster of flags, as in `-tAc`."""
    option = re.compile(rf"(?:--{name}(?:=|$)|-[1AtqXxabBNsvOCEc]*?{letter or '(?!)'})(.*)", re.DOTALL)
    matches = zip(map(option.fullmatch, arguments), [*arguments[1:], ""], strict=False)
    return [match[1] or following for match, following in matches if match]
