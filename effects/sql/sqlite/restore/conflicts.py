"""Finding what others have done to the rows and definitions that a change touched."""

from takeback.effects.sql.sqlite.change import SqliteChange
from takeback.effects.sql.sqlite.restore import edits, rebuilds
from takeback.effects.sql.sqlite.schema import Schema, SchemaItem
from takeback.effects.sql.sqlite.staging import StagingTables
from takeback.effects.sql.sqlite.statements import folded


class Conflicts:
    """How the database differs from what a change left."""

    def __init__(self, staging: StagingTables, schema: Schema, change: SqliteChange, exactly: bool = False) -> None:
        self.change = change
        self.obstacles = [why for edit in change.edits if (why := edits.obstacle(staging, schema, edit))]
        self.of_edits = [None if self.obstacles else edits.conflict(staging, each, exactly) for each in change.edits]
        self.of_rebuilds = [rebuilds.compare(staging, schema, each) for each in change.rebuilds]
        going = {each.after.shape.name for each in change.rebuilds if each.after}
        coming = {each.before.shape.name for each in change.rebuilds if each.before}
        own = {*change.after.items}
        wanted = {_name(item) for item in (*change.before.items, *own)} | {(False, folded(name)) for name in coming}
        views = [{item.name for item in image.items if item.type == "view"} for image in (change.after, change.before)]
        vanishing = set(map(folded, (going | views[0]) - coming - views[1]))
        self.others_items = [
            item
            for item in schema.others
            if item not in own and (_name(item) in wanted or folded(item.table) in vanishing)
        ]
        self.others_tables = [name for name in schema.tables if name not in going and (False, folded(name)) in wanted]
        self.settings = {name: value for name, value in schema.settings().items() if name in change.after.settings}
        present = {_name(item) for item in schema.others}
        self.conflicts = [
            *(each for each in (*self.of_edits, *self.of_rebuilds) if isinstance(each, str)),
            *(f"the {item.type} {item.name} has been created or changed since" for item in self.others_items),
            *(f"the {item.type} {item.name} has been dropped since" for item in own if _name(item) not in present),
            *(f"a table {name} has been created since" for name in self.others_tables),
            *(
                f"{name} has been changed since"
                for name, now in self.settings.items()
                if now != change.after.settings[name]
            ),
        ]

    @property
    def is_clean(self) -> bool:
        return not (self.obstacles or self.conflicts)


def _name(item: SchemaItem) -> tuple[bool, str]:
    """An item's name, with whether it is a trigger, since triggers have a namespace of their own."""
    return item.type == "trigger", folded(item.name)
