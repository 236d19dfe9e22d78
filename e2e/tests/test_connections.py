"""Reaching the source and logging in. Each run also opens the replication and copy connections."""

import os
import socket
import subprocess

import pytest

from harness import assert_mirrors, wait_for
from harness.findings import check, mend, only_error
from harness.servers import TESTBED_HOME, free_port

TABLE = "create table t (id int primary key); insert into t values (1)"


def set_hba(server, *lines):
    """Puts these above the line that lets the tests in."""
    (server.home / "data/pg_hba.conf").write_text("\n".join([*lines, "host all postgres all scram-sha-256\n"]))
    reload(server)


def reload(server, **settings):
    def loaded_at():
        with server.connect() as connection:
            return connection.execute("select pg_conf_load_time()").fetchone()

    before = loaded_at()
    server.configure(**settings)
    wait_for(lambda: loaded_at() != before, "the reload")


def certificate(folder, name, *options):
    """Self-signed unless the options name an authority."""
    crt, key = folder / f"{name}.crt", folder / f"{name}.key"
    new = ["openssl", "req", "-x509", "-nodes", "-subj", f"/CN={name}", "-out", crt, "-keyout", key]
    subprocess.run([*new, "-newkey", "rsa:2048", *options], check=True, capture_output=True)
    os.chown(key, folder.stat().st_uid, -1)
    return {"tls.crt": crt.read_text(), "tls.key": key.read_text()}


def superuser(source):
    source.execute(TABLE)
    return source.create_role("superuser")


@pytest.mark.parametrize(
    "form",
    [
        "postgres://postgres:{password}@{host}:{closed},{host}:{port}/{name}?sslmode=require&channel_binding=require\n",
        "host={host} port={port} user=postgres password='{password}' dbname={name} options='-c DateStyle=German'",
        "jdbc:postgresql://{host}:{port}/{name}?user=postgres&password={password}&sslmode=disable",
    ],
    ids=["uri", "key-value", "jdbc"],
)
def test_a_connection_string_in_a_secret_works(source, lake, pipeline, form):
    source.execute("create table t (d date primary key); insert into t values ('2026-01-02')")
    server = source.server
    with socket.socket() as closed:
        closed.bind((server.host, 0))
        values = {"host": server.host, "port": server.port, "closed": closed.getsockname()[1]}
        pipeline.secrets["source"] = {"uri": form.format(**values, name=source.name, password=server.password)}
        reference = {"name": "source", "key": "uri"}
        done = pipeline.configure(source={"uri": None, "passwordSecretRef": None, "uriSecretRef": reference}).run_once()
    assert server.password not in done.stdout + done.stderr
    assert_mirrors(source, lake)


def test_a_failed_login_names_its_cause(source, pipeline):
    role = superuser(source)
    pipeline.configure(source={"uri": source.uri(role)})
    source.execute(f"alter role {role} nologin")
    mend(pipeline, "AuthenticationFailed")
    source.execute(f"alter role {role} nosuperuser; revoke connect on database {source.name} from public")
    source.script(only_error(pipeline, "MissingPrivilege").fix)
    assert "CONNECT" not in str(check(pipeline))

    pipeline.secrets["source"]["password"] += "\n"
    found = only_error(pipeline, "AuthenticationFailed")
    assert "newline" in found.fix and source.server.password not in str(found)
    pipeline.secrets["source"] = {"other": "key"}
    assert "no key password" in only_error(pipeline, "SecretMissing").message
    pipeline.configure(source={"passwordSecretRef": None})
    assert "passwordSecretRef" in only_error(pipeline, "AuthenticationFailed").fix


def test_a_server_that_is_not_there_or_never_answers_is_unreachable(source, pipeline):
    pipeline.configure(source={"uri": source.uri() + "_absent"})
    assert "does not exist" in only_error(pipeline, "SourceUnreachable").message
    with socket.socket() as silent:
        silent.bind((source.server.host, 0))
        pipeline.configure(source={"uri": source.uri(port=silent.getsockname()[1]) + "?connect_timeout=1"})
        assert "refused" in only_error(pipeline, "SourceUnreachable").message
        silent.listen()
        assert "no answer within 1 s" in only_error(pipeline, "SourceUnreachable").message


def test_pg_hba_refusals_and_the_modes_that_adapt_to_them(own_postgres, source, lake, pipeline):
    role = superuser(source)
    set_hba(own_postgres)
    found = only_error(pipeline.configure(source={"uri": source.uri(role)}), "AuthenticationFailed")
    set_hba(own_postgres, found.fix.split("`")[1])
    assert check(pipeline) == []

    for line, works, fails in [("hostssl", "allow", "disable"), ("hostnossl", "prefer", "require")]:
        set_hba(own_postgres, f"{line} all {role} all password")
        pipeline.configure(source={"uri": f"{source.uri(role)}?sslmode={works}"}).run_once()
        only_error(pipeline.configure(source={"uri": f"{source.uri(role)}?sslmode={fails}"}), "AuthenticationFailed")
    pipeline.configure(source={"uri": f"{source.uri(role)}?channel_binding=require"})
    assert "channel binding" in only_error(pipeline, "AuthenticationFailed").message

    reload(own_postgres, ssl="off")
    assert check(pipeline.configure(source={"uri": source.uri(role)})) == []
    pipeline.configure(source={"uri": f"{source.uri(role)}?sslmode=require"})
    assert "does not offer it" in only_error(pipeline, "SourceUnreachable").message
    assert_mirrors(source, lake)


def test_certificates_are_verified_both_ways(own_postgres, source, lake, pipeline):
    role, home = superuser(source), own_postgres.home
    signed = ["-CA", home / "ca.crt", "-CAkey", home / "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    stranger = certificate(home, "stranger", "-sha384", "-addext", "subjectAltName=DNS:stranger")
    pipeline.secrets |= {"ca": {"ours": (home / "ca.crt").read_text(), "stranger": stranger["tls.crt"], "junk": "x"}}
    pipeline.secrets |= {"client": certificate(home, role, *signed), "stranger": stranger}

    def connect(parameters, host="localhost", ca=None, client=None, user="postgres"):
        uri = f"host={host} hostaddr={own_postgres.host} port={own_postgres.port} dbname={source.name} user={user}"
        references = {
            "caSecretRef": ca and {"name": "ca", "key": ca},
            "clientCertSecretRef": client and {"name": client},
        }
        return pipeline.configure(source={"uri": f"{uri} {parameters}", **references})

    assert "caSecretRef" in only_error(connect("sslmode=verify-full"), "SourceUnreachable").fix
    assert "caSecretRef" in only_error(connect("sslmode=prefer", ca="stranger"), "SourceUnreachable").fix
    assert "verify-ca" in only_error(connect("", host="other", ca="ours"), "SourceUnreachable").fix
    assert "PEM" in only_error(connect("", ca="junk"), "SecretMissing").fix
    assert check(connect("sslmode=verify-ca", host="other", ca="ours")) == []

    reload(own_postgres, ssl_ca_file=str(home / "ca.crt"))
    set_hba(own_postgres, f"hostssl all {role} all cert")
    for client in (None, "stranger"):
        found = only_error(connect("", ca="ours", client=client, user=role), "AuthenticationFailed")
        assert "clientCertSecretRef" in found.fix
    connect("sslmode=verify-full", ca="ours", client="client", user=role).run_once()

    reload(own_postgres, ssl_cert_file=str(home / "stranger.crt"), ssl_key_file=str(home / "stranger.key"))
    source.execute("insert into t values (2)")
    connect("sslmode=verify-full channel_binding=require", host="stranger", ca="stranger").run_once()
    assert_mirrors(source, lake)


def version_1_certificate(folder, name, issuer):
    """As PostgreSQL's manual makes one. OpenSSL from 3.2 on has to be told the version."""
    certificate(folder, name)
    signer = ["-CA", folder / f"{issuer}.crt", "-CAkey", folder / f"{issuer}.key"]
    request = ["openssl", "req", "-new", "-key", folder / f"{name}.key", "-subj", f"/CN={name}"]
    usage = subprocess.run(["openssl", "req", "-help"], capture_output=True, text=True).stderr
    old = ["-x509v1"] if "-x509v1" in usage else []
    made = subprocess.run(
        [*request, "-config", os.devnull, *signer, *old, "-text"], check=True, capture_output=True, text=True
    )
    assert "Version: 1 " in made.stdout
    return made.stdout


@pytest.mark.parametrize("protocol", ["TLSv1.2", "TLSv1.3"])
def test_a_version_1_server_certificate_is_verified(protocol, own_postgres, source, lake, pipeline):
    source.execute(TABLE)
    home = own_postgres.home
    signed = ["-CA", home / "ca.crt", "-CAkey", home / "ca.key"]
    middle = certificate(home, "middle", *signed)["tls.crt"]
    no_authority = certificate(home, "peer", *signed, "-addext", "basicConstraints=CA:FALSE")["tls.crt"]
    (home / "other").mkdir()
    namesake = certificate(home / "other", "testbed-ca")
    pipeline.secrets["ca"] = {"ours": (home / "ca.crt").read_text(), "namesake": namesake["tls.crt"]}

    def serve(issuer, chain=""):
        (home / "db.crt").write_text(version_1_certificate(home, "db", issuer) + chain)
        files = {"ssl_cert_file": str(home / "db.crt"), "ssl_key_file": str(home / "db.key")}
        reload(own_postgres, ssl_max_protocol_version=protocol, **files)

    def connect(mode, host="other", ca="ours"):
        address = f"host={host} hostaddr={own_postgres.host} port={own_postgres.port} dbname={source.name}"
        uri = f"{address} user=postgres sslmode={mode}"
        return pipeline.configure(source={"uri": uri, "caSecretRef": {"name": "ca", "key": ca}})

    serve("ca")
    connect("verify-ca").run_once()
    assert_mirrors(source, lake)
    assert check(connect("verify-full", host="db")) == []
    assert "verify-ca" in only_error(connect("verify-full"), "SourceUnreachable").fix
    assert "UnknownIssuer" in only_error(connect("verify-ca", ca="namesake"), "SourceUnreachable").message
    serve("middle", middle)
    assert check(connect("verify-ca")) == []
    serve("peer", no_authority)
    assert "UnknownIssuer" in only_error(connect("verify-ca"), "SourceUnreachable").message


@pytest.mark.parametrize("ignored", ["", "options"], ids=["strict", "lenient"])
def test_pgbouncer_is_recognised(source, pipeline, tmp_path, ignored):
    server, port, root = source.server, free_port(), TESTBED_HOME / "pooler/usr"
    (tmp_path / "pgbouncer.ini").write_text(
        f"[databases]\n* = host={server.host} port={server.port} user=postgres password={server.password}\n"
        f"[pgbouncer]\nlisten_addr = {server.host}\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        f"ignore_startup_parameters = {ignored}\n"
    )
    command = [
        root / "sbin/pgbouncer",
        "-q",
        *(["-u", "nobody"] if os.geteuid() == 0 else []),
        tmp_path / "pgbouncer.ini",
    ]
    libraries = {"LD_LIBRARY_PATH": ":".join(map(str, root.glob("lib/*")))}
    pipeline.configure(source={"uri": source.uri(port=port)})
    with subprocess.Popen(command, env=libraries) as pooler:
        try:
            wait_for(lambda: "SourceUnreachable" not in str(check(pipeline)), "PgBouncer to listen")
            only_error(pipeline, "PoolerInTheWay")
        finally:
            pooler.kill()
