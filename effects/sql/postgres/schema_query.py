"""One query for a database's whole schema, with the statements that make and remove each part of it.

Whatever has no such statements here is of the kind `other`: a change to it is noticed, and is never taken back.
"""

OWN_NAME = "^takeback_[0-9]+_"
"""Of our functions and triggers."""
OWN_SCHEMA_COMMENT = "Made by takeback, which removes it again."
USERS_SCHEMA = "n.nspname !~ '^pg_' and n.nspname <> 'information_schema'"

SCHEMA_CATALOGS = (
    *("class", "attribute", "attrdef", "constraint", "index", "namespace", "type", "enum", "proc", "trigger"),
    *("rewrite", "policy", "sequence", "description", "depend", "extension", "statistic_ext", "inherits"),
    *("default_acl", "seclabel", "foreign_table", "foreign_server", "publication", "event_trigger"),
)
"""Every change that the query shows writes to one of these."""
OTHER_CATALOGS = (
    *("authid", "auth_members", "db_role_setting", "database", "shdescription", "user_mapping"),
    *("largeobject", "largeobject_metadata"),
)
"""And these hold what it does not show."""

_OTHERS = (
    *("operator", "cast", "collation", "conversion", "opclass", "opfamily", "am", "language", "transform"),
    *("ts_config", "ts_dict", "ts_parser", "ts_template", "foreign_data_wrapper", "foreign_server", "event_trigger"),
    *("publication", "publication_rel", "default_acl"),
)


def _users(catalog: str, alias: str) -> str:
    """An SQL test that an object is neither built in nor part of an extension."""
    members = f"select objid from member where classid = '{catalog}'::regclass"
    return f"{alias}.oid >= 16384 and {alias}.oid not in ({members})"


def _part(source: str, id: str, kind: str, name: str, create: str, drop: str = "''", **more: str) -> str:
    """The query for one kind of definition.

    `row` is the alias of the catalog's row, whose xmin tells who wrote it. Else `writer` is that xmin.
    """
    table, schema, short, facts = (more.get(each, "null") for each in ("table", "schema", "short", "facts"))
    parts = ", ".join(f"({each})::text" for each in (id, kind, name, create, drop, table, schema, short))
    writer = more.get("writer") or f"{more['row']}.xmin"
    return f"select json_build_array({parts}, {writer}::text::bigint, {facts}) from {source}"


_SHARED = f"""
member as materialized (select classid, objid from pg_depend where refclassid = 'pg_extension'::regclass
  and deptype = 'e'),
space as materialized (
  select n.xmin, n.*, quote_ident(n.nspname) as name,
    n.nspname = 'takeback' and obj_description(n.oid, 'pg_namespace') is not distinct
      from '{OWN_SCHEMA_COMMENT}' as is_ours
  from pg_namespace n where {USERS_SCHEMA}),
rel as materialized (
  select c.xmin, c.oid, c.relkind, c.relowner, c.relacl, c.reloptions, c.relpersistence, c.relrowsecurity,
    c.relforcerowsecurity, c.relreplident, c.reltablespace, c.reloftype, c.relpartbound, c.relispopulated, c.relam,
    c.reltoastrelid, c.relfilenode, n.name as schema, quote_ident(c.relname) as short, c.oid::regclass::text as name,
    case c.relkind when 'v' then 'view' when 'm' then 'materialized view' when 'S' then 'sequence'
      when 'i' then 'index' when 'I' then 'index' when 'c' then 'type' when 'f' then 'foreign table'
        else 'table' end as word,
    c.relkind in ('p', 'f') or c.reloftype <> 0
      or exists (select from pg_inherits where c.oid in (inhrelid, inhparent)) as special
  from pg_class c join space n on n.oid = c.relnamespace where {_users("pg_class", "c")}),
col as materialized (
  select a.xmin, a.attrelid, a.attnum, a.atttypid, a.atttypmod, a.attnotnull, a.attidentity, a.attgenerated, a.attacl,
    a.attstattarget, a.attstorage, a.attcompression, a.attoptions, a.attcollation, r.relkind, r.name as rel,
    r.relpersistence, t.typstorage, t.typelem,
    quote_ident(a.attname) as short, format('%s.%I', r.name, a.attname) as name,
    format('1259:%s:%s', r.oid, a.attnum) as id, format('ALTER TABLE %s ALTER %I', r.name, a.attname) as altering,
    format_type(a.atttypid, a.atttypmod) as type, d.xmin as default_xmin, pg_get_expr(d.adbin, d.adrelid) as expression,
    case when a.attcollation <> t.typcollation then ' COLLATE ' || a.attcollation::regcollation end as collating
  from rel r join pg_attribute a on a.attrelid = r.oid join pg_type t on t.oid = a.atttypid
    left join pg_attrdef d on (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
  where a.attnum > 0 and not a.attisdropped and r.relkind <> 'S'),
seq as materialized (
  select case when age(r.xmin) < age(s.xmin) then r.xmin else s.xmin end as xmin,
    r.oid, r.name, r.schema, r.short, r.relpersistence, s.seqtypid, s.seqincrement, s.seqcache, d.deptype,
    c.rel, c.relpersistence as table_persistence, c.altering, c.attidentity, c.name as owner, c.short as column_name,
    format('INCREMENT %s MINVALUE %s MAXVALUE %s START %s CACHE %s%s', seqincrement, seqmin, seqmax, seqstart, seqcache,
      case when seqcycle then ' CYCLE' end) as options
  from rel r join pg_sequence s on s.seqrelid = r.oid
    left join pg_depend d on d.classid = 'pg_class'::regclass and d.objid = r.oid and d.refobjsubid > 0
    left join col c on (c.attrelid, c.attnum) = (d.refobjid, d.refobjsubid)),
typ as materialized (
  select t.xmin, t.*, n.name as schema, t.oid::regtype::text as name,
    case t.typtype when 'd' then 'domain' else 'type' end as word
  from pg_type t join space n on n.oid = t.typnamespace
  where {_users("pg_type", "t")} and not (t.typelem <> 0 and t.typlen = -1 and t.typtype = 'b') and t.typtype <> 'm'
    and (t.typrelid = 0 or t.typrelid in (select oid from rel where relkind = 'c'))),
fun as materialized (
  select p.xmin, p.oid, p.proowner, p.proacl, p.prokind, p.proname, n.name as schema, p.oid::regprocedure::text as name
  from pg_proc p join space n on n.oid = p.pronamespace where {_users("pg_proc", "p")} and p.proname !~ '{OWN_NAME}'),
owned (xmin, id, word, name, owner, acl, type, rel) as materialized (
  select xmin, '1259:' || oid, word, name, relowner, relacl, case relkind when 'S' then 's' else 'r' end, name
    from rel where relkind in ('r', 'p', 'v', 'm', 'S')
  union all select xmin, '1247:' || oid, word, name, typowner, typacl, 'T', null from typ
  union all select xmin, '1255:' || oid, 'routine', name, proowner, proacl, 'f', null from fun
  union all select xmin, '2615:' || oid, 'schema', name, nspowner, nspacl, 'n', null from space where not is_ours)
"""

_STORAGE = "case attstorage when 'p' then 'PLAIN' when 'e' then 'EXTERNAL' when 'm' then 'MAIN' else 'EXTENDED' end"
_OPTIONS = "(select string_agg(format('%I = %L', option_name, option_value), ', ') from pg_options_to_table({}))"
_OPTION_NAMES = "(select string_agg(quote_ident(option_name), ', ') from pg_options_to_table({}))"
_ENABLED = "case {} when 'D' then 'DISABLE' when 'R' then 'ENABLE REPLICA' when 'A' then 'ENABLE ALWAYS' end"
_LOGGED = "case {} when 'u' then ' SET UNLOGGED' else ' SET LOGGED' end"
_GRANTEE = "case grantee when 0 then 'PUBLIC' else grantee::regrole::text end"
_GRANTS = f"""(select string_agg(format('GRANT %s {{on}} TO %s%s', privilege_type, {_GRANTEE},
  case when is_grantable then ' WITH GRANT OPTION' end), '; ') from aclexplode(nullif({{acl}}, '{{{{}}}}')))"""
_GRANTEES = f"(select string_agg(distinct {_GRANTEE}, ', ') from aclexplode({{acl}}))"
_ON = "' || case when type = 'r' then 'TABLE' else upper(word) end || ' ' || replace(name, '%', '%%') || '"
_DEFAULT_ACL = 'acldefault(type::"char", owner)'


def _access(revoked: str, granted: str) -> str:
    return (
        f"concat_ws('; ', format('REVOKE ALL ON {_ON} FROM %s CASCADE', {_GRANTEES.format(acl=revoked)}),"
        f" {_GRANTS.format(on=f'ON {_ON}', acl=granted)})"
    )


# fmt: off
_PARTS = [
    _part("space n where not is_ours", "'2615:' || oid", "'schema'", "name", "'CREATE SCHEMA ' || name",
        "'DROP SCHEMA IF EXISTS ' || name || ' CASCADE'", short="name", row="n"),
    _part("pg_extension e where oid >= 16384", "'3079:' || oid", "'extension'", "quote_ident(extname)",
        "format('CREATE EXTENSION %I SCHEMA %s VERSION %L', extname, extnamespace::regnamespace, extversion)",
        "format('DROP EXTENSION IF EXISTS %I CASCADE', extname)", row="e",
        facts="json_build_object('hasData', extconfig is not null)"),
    _part("typ t", "'1247:' || oid", "case when typtype in ('e', 'd', 'c') then word else 'other' end", "name",
        """case typtype
          when 'e' then format('CREATE TYPE %s AS ENUM (%s)', name,
            (select string_agg(quote_literal(enumlabel), ', ' order by enumsortorder) from pg_enum
              where enumtypid = t.oid))
          when 'c' then format('CREATE TYPE %s AS (%s)', name,
            (select string_agg(concat(short, ' ', type, collating), ', ' order by attnum) from col
              where attrelid = typrelid))
          when 'd' then concat('CREATE DOMAIN ', name, ' AS ', format_type(typbasetype, typtypmod),
            ' COLLATE ' || nullif(typcollation, (select b.typcollation from pg_type b
              where b.oid = t.typbasetype))::regcollation,
            ' DEFAULT ' || pg_get_expr(typdefaultbin, 0),
            (select ' CONSTRAINT ' || quote_ident(conname) from pg_constraint
              where contypid = t.oid and contype = 'n' and conname <> typname || '_not_null'),
            case when typnotnull then ' NOT NULL' end,
            (select string_agg(format('; ALTER DOMAIN %s ADD CONSTRAINT %I %s', t.name, conname,
              pg_get_constraintdef(k.oid)),
              '' order by conname) from pg_constraint k where contypid = t.oid and contype = 'c'))
          else t::text end""",
        "'DROP TYPE IF EXISTS ' || name || ' CASCADE'", schema="schema", short="quote_ident(typname)", row="t"),
    _part("fun p", "'1255:' || oid", "case prokind when 'a' then 'other' else 'routine' end", "name",
        "case prokind when 'a' then oid::text else pg_get_functiondef(oid) end",
        "'DROP ROUTINE IF EXISTS ' || name || ' CASCADE'", schema="schema", short="quote_ident(proname)", row="p"),
    _part("seq s", "'1259:' || oid", "case deptype when 'i' then 'identity' else 'sequence' end", "name",
        """case deptype when 'i' then format('%s ADD GENERATED %s AS IDENTITY (SEQUENCE NAME %s %s)', altering,
            case attidentity when 'a' then 'ALWAYS' else 'BY DEFAULT' end, name, options)
          else format('CREATE %sSEQUENCE %s AS %s %s', case relpersistence when 'u' then 'UNLOGGED ' end, name,
            seqtypid::regtype, options) end""",
        "case deptype when 'i' then altering || ' DROP IDENTITY IF EXISTS' else 'DROP SEQUENCE IF EXISTS ' || name"
        " || ' CASCADE' end",
        table="case deptype when 'i' then rel end", schema="schema", short="short", row="s",
        facts="json_build_object('step', seqincrement, 'cache', seqcache, 'table', rel, 'column', column_name,"
            " 'readable', has_table_privilege(oid, 'select') and has_schema_privilege(schema::regnamespace, 'usage'))"),
    _part("seq s where deptype = 'a'", "'owned:' || oid", "'column of sequence'", "name",
        "format('ALTER SEQUENCE %s OWNED BY %s', name, owner)", "format('ALTER SEQUENCE %s OWNED BY NONE', name)",
        row="s"),
    # Since 15 a sequence is logged as its table is, unless it is told otherwise afterwards.
    _part("seq s where relpersistence <> table_persistence and current_setting('server_version_num')::int >= 150000",
        "'logging:' || oid", "'logging of'", "'sequence ' || name",
        f"'ALTER SEQUENCE ' || name || {_LOGGED.format('relpersistence')}",
        f"'ALTER SEQUENCE ' || name || {_LOGGED.format('table_persistence')}", row="s"),
    _part("rel r where relkind in ('r', 'p', 'f')", "'1259:' || oid", "'table'", "name",
        "format('CREATE TABLE %s ()', name)",
        "'DROP TABLE IF EXISTS ' || name || ' CASCADE'", table="name", schema="schema", short="short", row="r",
        facts="json_build_object('special', special, 'stored', relkind = 'r', 'file', relfilenode)"),
    _part("rel r where special or reltablespace <> 0 or relkind = 'r' and relam <> 2", "'place:' || oid", "'other'",
        "'the partitioning, inheritance or storage of ' || name",
        """concat_ws(' ', relkind, reltablespace, reloftype, relam, pg_get_expr(relpartbound, oid),
          pg_get_partkeydef(oid),
          array(select inhparent::regclass from pg_inherits where inhrelid = r.oid order by inhseqno),
          (select f::text from pg_foreign_table f where ftrelid = r.oid))""", row="r"),
    _part("col a where relkind in ('r', 'p', 'f')", "id", "'column'", "name",
        """concat('ALTER TABLE ', rel, ' ADD ', short, ' ', type, collating, case when attgenerated <> '' then
          format(' GENERATED ALWAYS AS (%s) %s', expression, case attgenerated when 's' then 'STORED'
            else 'VIRTUAL' end) end)""",
        "format('ALTER TABLE %s DROP IF EXISTS %s CASCADE', rel, short)", table="rel", short="short", row="a",
        facts="json_build_object('number', attnum, 'type', type, 'typeId', atttypid || ':' || atttypmod, 'default',"
        " expression,"
            " 'uses', '1247:' || coalesce(nullif(typelem, 0), atttypid), 'computed', attgenerated <> ''"
            " or attidentity <> '')"),
    _part("(select default_xmin as xmin, id, name, altering, expression, rel from col where attgenerated = '') a"
        " where expression is not null", "'default:' || id", "'default of'", "name",
        "altering || ' SET DEFAULT ' || expression", "altering || ' DROP DEFAULT'", table="rel", row="a"),
    # Since 18 it is a constraint with a name. One that is not valid is listed with the other constraints.
    _part("col a left join pg_constraint k on conrelid = attrelid and contype = 'n' and conkey[1] = attnum"
        " where attnotnull and convalidated is not false", "'null:' || id", "'not null of'", "name",
        "coalesce('ALTER TABLE ' || rel || ' ADD CONSTRAINT ' || quote_ident(conname) || ' NOT NULL ' || short,"
        " altering || ' SET NOT NULL')",
        "altering || ' DROP NOT NULL'", table="rel", short="quote_ident(conname)", writer="coalesce(k.xmin, a.xmin)"),
    _part("pg_constraint k join col a on (attrelid, attnum) = (conrelid, conkey[1]),"
        " format('ALTER TABLE %s ALTER CONSTRAINT %I', rel, conname) changing"
        " where contype = 'n' and convalidated and connoinherit", "'inherit:' || id", "'setting'",
        "'inheritance of not null of ' || name", "changing || ' NO INHERIT'", "changing || ' INHERIT'", table="rel",
        row="k"),
    _part("col a where attstattarget >= 0 or relkind in ('r', 'p', 'm') and (attstorage <> typstorage"
        " or attcompression <> ''"
        " or attoptions is not null)", "'options:' || id", "'options of'", "name",
        f"""concat_ws('; ', altering || ' SET STATISTICS ' || nullif(attstattarget, -1),
          case when attstorage <> typstorage then altering || ' SET STORAGE ' || {_STORAGE} end,
          altering || ' SET COMPRESSION ' || case attcompression when 'p' then 'pglz' when 'l' then 'lz4' end,
          altering || ' SET (' || {_OPTIONS.format("attoptions")} || ')')""",
        f"""concat_ws('; ', altering || ' SET STATISTICS -1',
          case when attcompression <> '' and relkind <> 'i' then altering || ' SET COMPRESSION default' end,
          case when attstorage <> typstorage and relkind <> 'i'
            then altering || ' SET STORAGE ' || {_STORAGE.replace("attstorage", "typstorage")} end,
          altering || ' RESET (' || {_OPTION_NAMES.format("attoptions")} || ')')""", table="rel", row="a"),
    _part("""rel r, lateral (select array(select 'toast.' || unnest(t.reloptions) from pg_class t
      where t.oid = r.reltoastrelid)
          || r.reloptions as options) o, lateral (values
          ('options', 'SET (' || nullif(array_to_string(options, ', '), '') || ')',
            'RESET (' || (select string_agg(option_name, ', ') from pg_options_to_table(options)) || ')'),
          ('logging', case relpersistence when 'u' then 'SET UNLOGGED' end, 'SET LOGGED'),
          ('row security', case when relrowsecurity then 'ENABLE ROW LEVEL SECURITY' end, 'DISABLE ROW LEVEL SECURITY'),
          ('forced row security', case when relforcerowsecurity then 'FORCE ROW LEVEL SECURITY' end,
            'NO FORCE ROW LEVEL SECURITY'),
          ('replica identity', 'REPLICA IDENTITY ' || case relreplident when 'f' then 'FULL' when 'n'
            then 'NOTHING' end,
            'REPLICA IDENTITY DEFAULT')) v (what, sets, resets) where relkind in ('r', 'p') and sets is not null""",
        "what || oid", "'setting'", "what || ' of ' || name", "format('ALTER TABLE %s %s', name, sets)",
        "format('ALTER TABLE %s %s', name, resets)", table="name", row="r"),
    _part("""pg_index i join rel r on r.oid = i.indrelid join rel x on x.oid = i.indexrelid, lateral (values
          ('clustering', indisclustered, 'CLUSTER ON', 'SET WITHOUT CLUSTER'),
          ('replica identity', indisreplident, 'REPLICA IDENTITY USING INDEX', 'REPLICA IDENTITY DEFAULT'))
          v (what, is_set, sets, resets) where is_set""",
        "what || r.oid", "'setting'", "what || ' of ' || r.name", "format('ALTER TABLE %s %s %s', r.name, sets,"
        " x.short)",
        "format('ALTER TABLE %s %s', r.name, resets)", table="r.name", row="i"),
    _part("pg_constraint k join rel r on r.oid = k.conrelid left join rel x on x.oid = k.conindid"
        " and contype in ('p', 'u')"
        " where contype <> 't' and not (contype = 'n' and convalidated)"
        # A foreign key to a partitioned table has a row for each partition, which comes and goes with it.
        " and (conparentid = 0 or r.special)",
        "'2606:' || k.oid", "case contype when 'f' then 'foreign key' else 'constraint' end",
        "format('%I on %s', conname, r.name)",
        f"""format('ALTER TABLE %s ADD CONSTRAINT %I %s', r.name, conname, pg_get_constraintdef(k.oid))
          || coalesce('; ALTER INDEX ' || x.name || ' SET (' || {_OPTIONS.format("x.reloptions")} || ')', '')""",
        "format('ALTER TABLE %s DROP CONSTRAINT IF EXISTS %I CASCADE', r.name, conname)",
        table="r.name", short="quote_ident(conname)", row="k",
        facts="case contype when 'p' then json_build_object('key', conkey) end"),
    _part("pg_index i join rel r on r.oid = i.indrelid join rel x on x.oid = i.indexrelid where not exists"
        " (select from pg_constraint k where k.conrelid = r.oid and conindid = x.oid and contype in ('p', 'u', 'x'))",
        "'1259:' || x.oid", "'index'", "x.name", "pg_get_indexdef(x.oid)", "'DROP INDEX IF EXISTS ' || x.name"
        " || ' CASCADE'",
        table="r.name", schema="x.schema", short="x.short", row="x"),
    _part("rel r where relkind in ('v', 'm')", "'1259:' || oid", "word", "name",
        f"""concat('CREATE ', upper(word), ' ', name, ' WITH (' || {_OPTIONS.format("reloptions")} || ')', ' AS ',
          rtrim(pg_get_viewdef(oid), ';'), case when not relispopulated then ' WITH NO DATA' end)""",
        "format('DROP %s IF EXISTS %s CASCADE', upper(word), name)", schema="schema", short="short", row="r"),
    _part(f"pg_trigger t join rel r on r.oid = t.tgrelid where not tgisinternal and tgname !~ '{OWN_NAME}'",
        "'2620:' || t.oid", "'trigger'", "format('%I on %s', tgname, name)",
        f"concat(pg_get_triggerdef(t.oid), '; ALTER TABLE ' || name || ' ' || {_ENABLED.format('tgenabled')}"
        " || ' TRIGGER ' || quote_ident(tgname))",
        "format('DROP TRIGGER IF EXISTS %I ON %s', tgname, name)", table="name", row="t"),
    _part("pg_trigger t join rel r on r.oid = t.tgrelid where tgisinternal and tgenabled <> 'O'", "'2620:' || t.oid",
        "'other'", "format('the trigger %I of a foreign key of %s', tgname, name)", "tgenabled", row="t"),
    _part("pg_rewrite w join rel r on r.oid = w.ev_class where rulename <> '_RETURN'", "'2618:' || w.oid", "'rule'",
        "format('%I on %s', rulename, name)",
        f"concat(pg_get_ruledef(w.oid), ' ALTER TABLE ' || name || ' ' || {_ENABLED.format('ev_enabled')}"
        " || ' RULE ' || quote_ident(rulename))",
        "format('DROP RULE IF EXISTS %I ON %s', rulename, name)", table="name", row="w"),
    _part("pg_policy p join rel r on r.oid = p.polrelid", "'3256:' || p.oid", "'policy'", "format('%I on %s',"
        " polname, name)",
        f"""concat(format('CREATE POLICY %I ON %s AS ', polname, name), case when polpermissive then 'PERMISSIVE'
          else 'RESTRICTIVE' end,
          ' FOR ', case polcmd when 'r' then 'SELECT' when 'a' then 'INSERT' when 'w' then 'UPDATE' when 'd'
            then 'DELETE' else 'ALL' end,
          ' TO ', (select string_agg({_GRANTEE}, ', ') from unnest(polroles) grantee),
          ' USING (' || pg_get_expr(polqual, r.oid) || ')', ' WITH CHECK (' || pg_get_expr(polwithcheck, r.oid)
            || ')')""",
        "format('DROP POLICY IF EXISTS %I ON %s', polname, name)", table="name", row="p"),
    _part("pg_statistic_ext s join rel r on r.oid = s.stxrelid, format('%s.%I', stxnamespace::regnamespace,"
        " stxname) full_name",
        "'3381:' || s.oid", "'statistics'", "full_name",
        "concat(pg_get_statisticsobjdef(s.oid), '; ALTER STATISTICS ' || full_name || ' SET STATISTICS '"
        " || nullif(stxstattarget, -1),"
        " '; ALTER STATISTICS ', full_name, ' OWNER TO ', stxowner::regrole)",
        "'DROP STATISTICS IF EXISTS ' || full_name", table="name", row="s"),
    _part("owned o", "'owner:' || id", "'owner of'", "word || ' ' || name",
        "format('ALTER %s %s OWNER TO %s', upper(word), name, owner::regrole)", table="rel", row="o"),
    _part(f"owned o where acl <> {_DEFAULT_ACL}", "'access:' || id", "'privileges of'", "word || ' ' || name",
        _access(_DEFAULT_ACL, "acl"), _access(f"acl || {_DEFAULT_ACL}", _DEFAULT_ACL), table="rel", row="o"),
    _part("col a where attacl <> '{}'", "'access:' || id", "'privileges of'", "'column ' || name",
        _GRANTS.format(on="' || replace(format('(%s) ON %s', short, rel), '%', '%%') || '", acl="attacl"),
        f"format('REVOKE ALL (%s) ON %s FROM %s CASCADE', short, rel, {_GRANTEES.format(acl='attacl')})",
        table="rel", row="a"),
    _part(f"""(select d.xmin, d.* from pg_description d where (objoid >= 16384 or objoid = 2200 and classoid = 2615)
            and (classoid, objoid) not in (select classid, objid from member)
              and description <> '{OWN_SCHEMA_COMMENT}') d,
          pg_identify_object(classoid, objoid, objsubid) o,
          lateral (select case when objsubid > 0 then 'column' when o.type = 'table constraint' then 'constraint'
            when o.type = 'statistics object' then 'statistics' else o.type end || ' ' || o.identity as plain) p,
          lateral (select coalesce((select format('constraint %I on domain %s', conname, contypid::regtype)
            from pg_constraint where o.type = 'domain constraint' and oid = objoid), plain) as subject) n
          where o.identity !~ '(^| on )pg_temp'""",
        "format('comment:%s:%s:%s', classoid, objoid, objsubid)", "'comment on'", "subject",
        "format('COMMENT ON %s IS %L', subject, description)", "format('COMMENT ON %s IS NULL', subject)", row="d"),
    *(_part(f"pg_{each} o where {_users(f'pg_{each}', 'o')}", f"'{each}:' || oid", "'other'",
        f"pg_describe_object('pg_{each}'::regclass, oid, 0)", "md5(o::text)", row="o") for each in _OTHERS),
    _part("pg_largeobject_metadata o", "'large:' || oid", "'other'", "'large object ' || oid", "o::text", row="o"),
    _part("pg_depend o where classid = to_regclass('pg_publication_namespace')", "'published:' || o::text", "'other'",
        "pg_describe_object(classid, objid, 0)", "''", row="o"),
    _part("pg_seclabel o", "'label:' || o::text", "'other'",
        "'the security label of ' || pg_describe_object(classoid, objoid, objsubid)", "label", row="o"),
    _part("pg_ts_config_map o where mapcfg >= 16384", "'map:' || o::text", "'other'",
        "format('mapping %s.%s of %s', maptokentype, mapseqno, mapcfg::regconfig)", "mapdict::regdictionary", row="o"),
]
# fmt: on

QUERY = f"with {_SHARED} select json_agg(thing) from ({' union all '.join(_PARTS)}) things (thing)"
