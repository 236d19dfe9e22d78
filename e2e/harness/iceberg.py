"""An Iceberg warehouse in the Hadoop layout."""

import json
from functools import cached_property
from typing import Any

import duckdb
import pyarrow as pa
from pyiceberg.manifest import DataFile
from pyiceberg.table import StaticTable

from .lake import Lake
from .rows import Name
from .servers import S3

_HINT = "/metadata/version-hint.text"

# Loading DuckDB's extensions takes longer than most tests, so the lakes on one store share a DuckDB.
_READERS: dict[S3 | None, duckdb.DuckDBPyConnection] = {}


class IcebergLake(Lake):
    def destination(self) -> dict[str, Any]:
        return {"iceberg": {"warehouse": self.url(self.root), **self.s3_field()}}

    def tables(self) -> list[Name]:
        self._folders.clear()
        for path in self.paths():
            if path.endswith(_HINT) and "/_tailrace/" not in path:
                folder = path.removesuffix(_HINT)
                properties = json.loads(self.read_file(self._metadata_path(folder))).get("properties", {})
                namespace, table = folder.split("/")[-2:]
                schema = properties.get("tailrace.target.schema", namespace)
                self._folders[Name(schema, properties.get("tailrace.target.name", table))] = folder
        return sorted(self._folders)

    def folder(self, table: Name | str) -> str:
        name = Name.of(table)
        assert name in self._folders or name in self.tables(), f"the lake has no {name}, only {list(self._folders)}"
        return self._folders[name]

    def metadata_path(self, table: Name | str) -> str:
        """The version that the hint names, which is the one that a user's reader finds."""
        return self._metadata_path(self.folder(table))

    def metadata(self, table: Name | str) -> dict[str, Any]:
        return dict(json.loads(self.read_file(self.metadata_path(table))))

    def table(self, table: Name | str) -> StaticTable:
        return StaticTable.from_metadata(self.url(self.metadata_path(table)), self.pyiceberg_properties())

    def live_files(self, table: Name | str) -> list[DataFile]:
        """The current snapshot's data files and delete files."""
        opened = self.table(table)
        snapshot = opened.current_snapshot()
        manifests = snapshot.manifests(opened.io) if snapshot else []
        return [entry.data_file for manifest in manifests for entry in manifest.fetch_manifest_entry(opened.io)]

    def pyiceberg_properties(self) -> dict[str, str]:
        if not self.s3:
            return {}
        key, secret = self.s3.credentials.values()
        return {
            "s3.endpoint": self.s3.endpoint,
            "s3.region": self.s3.region,
            "s3.access-key-id": key,
            "s3.secret-access-key": secret,
        }

    def scan(self, table: Name | str) -> str:
        """The table as it is now, for the FROM clause of `sql`."""
        location = self.url(self.metadata_path(table)).removeprefix("file://").replace("'", "''")
        return f"iceberg_scan('{location}')"

    def sql(self, query: str) -> list[tuple[Any, ...]]:
        return self._duckdb.execute(query).fetchall()

    def read(self, table: Name | str) -> dict[str, pa.Table]:
        return {
            "DuckDB": self._duckdb.execute(f"FROM {self.scan(table)}").to_arrow_table(),
            "pyiceberg": self.table(table).scan().to_arrow(),
        }

    def history(self, table: Name | str) -> list[int]:
        snapshots = sorted(self.metadata(table).get("snapshots", []), key=lambda snapshot: snapshot["sequence-number"])
        return [snapshot["snapshot-id"] for snapshot in snapshots]

    def read_at(self, table: Name | str, snapshot: int) -> pa.Table:
        return self.table(table).scan(snapshot_id=snapshot).to_arrow()

    def _metadata_path(self, folder: str) -> str:
        # pyarrow asks for the size and then for that many bytes, so as "9" becomes "10" it can read "1".
        version = max(int(self.read_file(folder + _HINT)) for _ in range(2))
        return f"{folder}/metadata/v{version}.metadata.json"

    @cached_property
    def _folders(self) -> dict[Name, str]:
        return {}

    @property
    def _duckdb(self) -> duckdb.DuckDBPyConnection:
        if self.s3 not in _READERS:
            _READERS[self.s3] = self.duckdb("avro", "iceberg").execute("SET enable_external_file_cache = false")
        return _READERS[self.s3]
