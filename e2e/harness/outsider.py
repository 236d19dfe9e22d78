"""Another engine that writes to a lake in a local folder: pyiceberg, with its commits put in the Hadoop layout."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import Table

from .iceberg import IcebergLake
from .rows import Name


@contextlib.contextmanager
def outside_writer(lake: IcebergLake, table: Name | str, create: pa.Schema | None = None) -> Iterator[Table]:
    """All that the block does to the table becomes its next version. With `create`, the table is a new one."""
    name = Name.of(table)
    with tempfile.TemporaryDirectory() as scratch:
        catalog = SqlCatalog("outside", uri=f"sqlite:///{scratch}/catalog.db")
        catalog.create_namespace(name.schema)
        if create is None:
            folder = Path(lake.folder(name))
            written = catalog.register_table(name, lake.url(lake.metadata_path(name)))
        else:
            folder = Path(lake.root, *name)
            written = catalog.create_table(name, create, location=folder.as_uri())
        yield written
    hint = folder / "metadata/version-hint.text"
    version = int(hint.read_text()) + 1 if hint.exists() else 1
    Path(written.metadata_location.removeprefix("file://")).rename(folder / f"metadata/v{version}.metadata.json")
    hint.write_text(str(version))
