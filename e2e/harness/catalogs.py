"""Iceberg lakes whose tables are in a catalog, and a REST catalog for what the test bed's cannot do."""

import json
import threading
import uuid
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, urlsplit

from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.catalog.rest import CreateTableRequest
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.io import load_file_io
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.serializers import ToOutputFile
from pyiceberg.table import CommitTableRequest
from pyiceberg.table.metadata import TableMetadata, new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import update_table_metadata

from .iceberg import IcebergLake
from .proxies import Reply, Request
from .rows import Name
from .servers import S3


class RestServer(S3):
    """The test bed's REST catalog, with the S3 that it serves too."""

    service = "catalog"
    exported = "ICEBERG_REST_URI"


class CatalogLake(IcebergLake):
    """Readers find each table through `locate`, which is given its namespace's levels and its name."""

    locate: Callable[[tuple[str, ...]], str]
    catalog: dict[str, Any]

    def destination(self) -> dict[str, Any]:
        return {"iceberg": super().destination()["iceberg"] | {"catalog": self.catalog}}

    def open_catalog(self, **properties: str) -> Catalog:
        """pyiceberg's own client, which then finds the tables."""
        client = load_catalog("default", **self.pyiceberg_properties(), **properties)
        self.locate = lambda identifier: client.load_table(identifier).metadata_location
        return client

    def metadata_path(self, table: Name | str) -> str:
        schema, name = Name.of(table)
        return self.locate((*schema.split("."), name)).split("://")[1]


class RestMock:
    """A rule for `HttpProxy`, written from the OpenAPI specification. pyiceberg checks and applies the commits."""

    PREFIX = "tenants/a%7Cb"

    def __init__(self, lake: CatalogLake) -> None:
        self.lake = lake
        self.lock = threading.Lock()
        self.namespaces: set[tuple[str, ...]] = set()
        self.tables: dict[tuple[str, ...], tuple[str, TableMetadata]] = {}
        self.vend: Callable[[], dict[str, str]] | None = None
        lake.locate = lambda identifier: self.tables[identifier][0]

    def __call__(self, request: Request) -> Reply:
        path = urlsplit(request.path).path
        if path == "/v1/config":
            return json_reply({"defaults": {"prefix": "overridden"}, "overrides": {"prefix": self.PREFIX}})
        if not path.startswith(f"/v1/{self.PREFIX}/namespaces"):
            return refusal(400, f"no route {path}")
        parts = [unquote(part) for part in path.removeprefix(f"/v1/{self.PREFIX}/namespaces").split("/")[1:]]
        with self.lock:
            if not parts:
                return self._create_namespace(tuple(json.loads(request.body)["namespace"]))
            namespace = tuple(parts[0].split("\x1f"))
            if namespace not in self.namespaces:
                return refusal(404, "no such namespace")
            match request.method, parts[1:]:
                case "GET", []:
                    return json_reply({"namespace": namespace, "properties": {}})
                case "POST", ["tables"]:
                    return self._create_table(namespace, request)
                case _, ["tables", name, *_] if (*namespace, name) not in self.tables:
                    return refusal(404, "no such table")
                case "GET", ["tables", name]:
                    return self._load((*namespace, name), request)
                case "GET", ["tables", name, "credentials"]:
                    return json_reply(self._credentials((*namespace, name)))
                case "POST", ["tables", name]:
                    return self._commit((*namespace, name), request)
        return refusal(400, f"no route {path}")

    def _create_namespace(self, namespace: tuple[str, ...]) -> Reply:
        if namespace[:-1] and namespace[:-1] not in self.namespaces:
            return refusal(404, "no such parent")
        self.namespaces.add(namespace)
        return json_reply({"namespace": namespace, "properties": {}})

    def _create_table(self, namespace: tuple[str, ...], request: Request) -> Reply:
        absent = {"location": None, "write-order": None}
        asked = CreateTableRequest.model_validate(absent | json.loads(request.body))
        if (*namespace, asked.name) in self.tables:
            return refusal(409, "the table exists")
        location = asked.location or self.lake.url(f"{self.lake.root}/chosen/{uuid.uuid4().hex}")
        spec = asked.partition_spec or UNPARTITIONED_PARTITION_SPEC
        metadata = new_table_metadata(asked.table_schema, spec, UNSORTED_SORT_ORDER, location, asked.properties)
        return self._store((*namespace, asked.name), metadata, request)

    def _commit(self, identifier: tuple[str, ...], request: Request) -> Reply:
        location, metadata = self.tables[identifier]
        commit = CommitTableRequest.model_validate_json(request.body)
        try:
            for requirement in commit.requirements:
                requirement.validate(metadata)
        except CommitFailedException as error:
            return refusal(409, str(error))
        return self._store(identifier, update_table_metadata(metadata, commit.updates, True, location), request)

    def _store(self, identifier: tuple[str, ...], metadata: TableMetadata, request: Request) -> Reply:
        location = f"{metadata.location}/metadata/{uuid.uuid4()}.metadata.json"
        ToOutputFile.table_metadata(metadata, load_file_io(self.lake.pyiceberg_properties()).new_output(location))
        self.tables[identifier] = (location, metadata)
        return self._load(identifier, request)

    def _load(self, identifier: tuple[str, ...], request: Request) -> Reply:
        location, metadata = self.tables[identifier]
        asked = request.headers.get("x-iceberg-access-delegation") == "vended-credentials"
        table = {"metadata-location": location, "metadata": json.loads(metadata.model_dump_json())}
        return json_reply(table | (self._credentials(identifier) if asked else {}))

    def _credentials(self, identifier: tuple[str, ...]) -> dict[str, Any]:
        if not self.vend:
            return {}
        outranked = {"s3.access-key-id": "outranked", "s3.secret-access-key": "outranked"}
        scoped = [("s3", outranked), (self.tables[identifier][1].location, self.vend())]
        return {"config": outranked, "storage-credentials": [{"prefix": at, "config": given} for at, given in scoped]}


def json_reply(body: Any, status: int = 200) -> Reply:
    return Reply(status, json.dumps(body).encode(), [("content-type", "application/json")])


def refusal(status: int, message: str) -> Reply:
    return json_reply({"error": {"message": message, "type": "Refusal", "code": status}}, status)
