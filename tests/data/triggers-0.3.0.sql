-- What release 0.3.0 put in a database, less its long sums. The capitals stand for the role's oid.
create schema takeback;
comment on schema takeback is 'Made by takeback, which removes it again.';
create or replace function takeback.takeback_ROLE_capture1() returns trigger language plpgsql set datestyle = 'ISO, MDY' set intervalstyle = postgres set timezone = 'UTC' set extra_float_digits = 3 set bytea_output = hex set lc_monetary = 'C' set row_security = off set jit = off as E'
declare one text; batch text[] := ''{}''; size bigint := 0;
begin
  if tg_op = ''TRUNCATE'' then
    
      for one in execute format(''select row(t.*)::text from only %I.%I t'', tg_table_schema, tg_table_name) loop
        batch := batch || one; size := size + octet_length(one);
        if size > 500000 then raise info using message = concat_ws('' '', ''takeback-rows'', pg_catalog.set_config(''takeback.pieces'', (pg_catalog.current_setting(''takeback.pieces'')::int + 1)::text, true), tg_relid, ''-'',
        encode(convert_to(array_to_json(batch)::text, ''UTF8''), ''base64'')); batch := ''{}''; size := 0; end if;
      end loop;
      if size > 0 then raise info using message = concat_ws('' '', ''takeback-rows'', pg_catalog.set_config(''takeback.pieces'', (pg_catalog.current_setting(''takeback.pieces'')::int + 1)::text, true), tg_relid, ''-'',
        encode(convert_to(array_to_json(batch)::text, ''UTF8''), ''base64'')); batch := ''{}''; size := 0; end if;
  elsif tg_level = ''ROW'' then
    if tg_op <> ''INSERT'' then raise info using message = concat_ws('' '', ''takeback-rows'', pg_catalog.set_config(''takeback.pieces'', (pg_catalog.current_setting(''takeback.pieces'')::int + 1)::text, true), tg_relid, ''-'', encode(convert_to(json_build_array(old::text)::text, ''UTF8''), ''base64'')); end if;
    if tg_op <> ''DELETE'' then raise info using message = concat_ws('' '', ''takeback-rows'', pg_catalog.set_config(''takeback.pieces'', (pg_catalog.current_setting(''takeback.pieces'')::int + 1)::text, true), tg_relid, ''+'', encode(convert_to(json_build_array(new::text)::text, ''UTF8''), ''base64'')); end if;
  else
    if tg_op <> ''INSERT'' then 
      for one in select (t.*)::text from takeback_old t loop
        batch := batch || one; size := size + octet_length(one);
        if size > 500000 then raise info using message = concat_ws('' '', ''takeback-rows'', pg_catalog.set_config(''takeback.pieces'', (pg_catalog.current_setting(''takeback.pieces'')::int + 1)::text, true), tg_relid, ''-'',
        encode(convert_to(array_to_json(batch)::text, ''UTF8''), ''base64'')); batch := ''{}''; size := 0; end if;
      end loop;
      if size > 0 then raise info using message = concat_ws('' '', ''takeback-rows'', pg_catalog.set_config(''takeback.pieces'', (pg_catalog.current_setting(''takeback.pieces'')::int + 1)::text, true), tg_relid, ''-'',
        encode(convert_to(array_to_json(batch)::text, ''UTF8''), ''base64'')); batch := ''{}''; size := 0; end if; end if;
    if tg_op <> ''DELETE'' then 
      for one in select (t.*)::text from takeback_new t loop
        batch := batch || one; size := size + octet_length(one);
        if size > 500000 then raise info using message = concat_ws('' '', ''takeback-rows'', pg_catalog.set_config(''takeback.pieces'', (pg_catalog.current_setting(''takeback.pieces'')::int + 1)::text, true), tg_relid, ''+'',
        encode(convert_to(array_to_json(batch)::text, ''UTF8''), ''base64'')); batch := ''{}''; size := 0; end if;
      end loop;
      if size > 0 then raise info using message = concat_ws('' '', ''takeback-rows'', pg_catalog.set_config(''takeback.pieces'', (pg_catalog.current_setting(''takeback.pieces'')::int + 1)::text, true), tg_relid, ''+'',
        encode(convert_to(array_to_json(batch)::text, ''UTF8''), ''base64'')); batch := ''{}''; size := 0; end if; end if;
  end if;
  return null;
end'; grant execute on function takeback.takeback_ROLE_capture1 to public;
create or replace function takeback.takeback_ROLE_begin1() returns text language plpgsql as E'begin
          if current_setting(''transaction_read_only'')::bool then return ''read only''; end if;
          if coalesce(current_setting(''takeback.pieces'', true), '''') <> '''' then return ''begun''; end if;
          perform pg_advisory_xact_lock_shared(8386102064326992747),
            set_config(''takeback.pieces'', ''0'', true), set_config(''takeback.role'', ''ROLE'', true);
          return (0) || '' '' || (0) || '' '' || concat((select oid from pg_catalog.pg_class where relpersistence <> ''t'' and relkind = ''r'' order by oid desc limit 1), '':'', (select oid from pg_catalog.pg_proc where proname = ''takeback_ROLE_look1'' limit 1));
        end'; grant execute on function takeback.takeback_ROLE_begin1 to public;
create or replace function takeback.takeback_ROLE_look1() returns json language plpgsql set search_path = pg_catalog, pg_temp set quote_all_identifiers = off set jit = off as E'begin return json_build_object(
          ''pieces'', current_setting(''takeback.pieces'', true), ''xid'', pg_current_xact_id_if_assigned()::text,
          ''counts'', (0) || '' '' || (0), ''locked'', array(
            select (select json_build_object(''oid'', c.oid::bigint, ''name'', c.oid::regclass::text, ''kind'', relkind,
                ''watched'', relkind = ''r'' and case (select count(*) from pg_trigger where tgrelid = c.oid and tgfoid = ''takeback.takeback_ROLE_capture1''::regproc and (tgenabled = ''A'' or tgenabled = ''O'' and current_setting(''session_replication_role'') <> ''replica'')) when 2 then (c.relispartition or exists (select from pg_inherits where c.oid in (inhrelid, inhparent))) and exists (select from pg_trigger where tgrelid = c.oid and tgfoid = ''takeback.takeback_ROLE_capture1''::regproc and tgtype & 1 = 1) when 4 then not (c.relispartition or exists (select from pg_inherits where c.oid in (inhrelid, inhparent))) else false end,
                ''columns'', array(select array[quote_ident(attname), format_type(atttypid, atttypmod)] from pg_attribute
                  where attrelid = c.oid and attnum > 0 and not attisdropped order by attnum))
              from pg_class c where c.oid = l.relation and relkind in (''r'', ''f'', ''S'', ''m'') and relpersistence <> ''t'')
            from pg_lock_status() l where pid = pg_backend_pid() and relation >= 16384
              and mode in (''RowExclusiveLock'', ''AccessExclusiveLock'')));
        end'; grant execute on function takeback.takeback_ROLE_look1 to public;
create or replace trigger takeback_ROLE_truncate before truncate on users when (pg_catalog.current_setting('takeback.role', true) = 'ROLE') execute function takeback.takeback_ROLE_capture1();
alter table users enable always trigger takeback_ROLE_truncate;
create or replace trigger takeback_ROLE_insert after insert on users referencing new table takeback_new when (pg_catalog.current_setting('takeback.role', true) = 'ROLE') execute function takeback.takeback_ROLE_capture1();
alter table users enable always trigger takeback_ROLE_insert;
create or replace trigger takeback_ROLE_update after update on users referencing old table takeback_old new table takeback_new when (pg_catalog.current_setting('takeback.role', true) = 'ROLE') execute function takeback.takeback_ROLE_capture1();
alter table users enable always trigger takeback_ROLE_update;
create or replace trigger takeback_ROLE_delete after delete on users referencing old table takeback_old when (pg_catalog.current_setting('takeback.role', true) = 'ROLE') execute function takeback.takeback_ROLE_capture1();
alter table users enable always trigger takeback_ROLE_delete;
create or replace trigger takeback_ROLE_truncate before truncate on unrelated when (pg_catalog.current_setting('takeback.role', true) = 'ROLE') execute function takeback.takeback_ROLE_capture1();
alter table unrelated enable always trigger takeback_ROLE_truncate;
create or replace trigger takeback_ROLE_insert after insert on unrelated referencing new table takeback_new when (pg_catalog.current_setting('takeback.role', true) = 'ROLE') execute function takeback.takeback_ROLE_capture1();
alter table unrelated enable always trigger takeback_ROLE_insert;
create or replace trigger takeback_ROLE_update after update on unrelated referencing old table takeback_old new table takeback_new when (pg_catalog.current_setting('takeback.role', true) = 'ROLE') execute function takeback.takeback_ROLE_capture1();
alter table unrelated enable always trigger takeback_ROLE_update;
create or replace trigger takeback_ROLE_delete after delete on unrelated referencing old table takeback_old when (pg_catalog.current_setting('takeback.role', true) = 'ROLE') execute function takeback.takeback_ROLE_capture1();
alter table unrelated enable always trigger takeback_ROLE_delete;
create or replace trigger takeback_ROLE_truncate before truncate on part when (pg_catalog.current_setting('takeback.role', true) = 'ROLE') execute function takeback.takeback_ROLE_capture1();
alter table part enable always trigger takeback_ROLE_truncate;
create or replace trigger takeback_ROLE_rows after insert or update or delete on part for each row when (pg_catalog.current_setting('takeback.role', true) = 'ROLE') execute function takeback.takeback_ROLE_capture1();
alter table part enable always trigger takeback_ROLE_rows;
