-- A flush by DuckDB that loses the race for a snapshot id commits again without removing the inlined deletes that it has
-- filed, and count(*) then takes them off twice. This trigger removes them in the same transaction. A flush's delete file
-- is told from others by its partial_max, which is the snapshot of an inlined delete.
DO $do$ BEGIN
    IF NOT EXISTS (SELECT FROM pg_trigger
                   WHERE tgrelid = 'ducklake_delete_file'::regclass AND tgname = 'ducklake_tailrace_flush') THEN
        CREATE OR REPLACE FUNCTION ducklake_tailrace_flush() RETURNS trigger LANGUAGE plpgsql AS $body$
        DECLARE
            inlined regclass := to_regclass(format('%I.ducklake_inlined_delete_%s', TG_TABLE_SCHEMA, NEW.table_id));
        BEGIN
            IF inlined IS NOT NULL THEN
                EXECUTE format('DELETE FROM %1$s WHERE file_id = $1 AND begin_snapshot <= $2
                    AND EXISTS (SELECT FROM %1$s WHERE file_id = $1 AND begin_snapshot = $2)', inlined)
                USING NEW.data_file_id, NEW.partial_max;
            END IF;
            RETURN NULL;
        END $body$;
        CREATE TRIGGER ducklake_tailrace_flush AFTER INSERT ON ducklake_delete_file FOR EACH ROW
            WHEN (NEW.partial_max IS NOT NULL AND NEW.end_snapshot IS NULL) EXECUTE FUNCTION ducklake_tailrace_flush();
    END IF;
EXCEPTION WHEN insufficient_privilege THEN
    NULL;
END $do$
