"""`make test-console`: the page in Chromium. It leaves screenshots in target/."""

import pytest
import yaml

from harness import ROOT, IcebergLake, cluster
from harness.browser import Browser
from harness.deployed import Deployed


@pytest.fixture
def browser(console):
    with Browser() as opened:
        opened.open(console)
        yield opened


def test_the_page_follows_a_pipeline_into_a_fault(own_postgres, source, bank, s3, tmp_path, browser):
    own_postgres.configure(max_slot_wal_keep_size="50GB")
    source.execute("create table prices (id int primary key, price numeric(8, 2)); insert into prices values (1, 5)")

    def deployed(name):
        return Deployed(source, IcebergLake(f"{source.name}-{name}", s3), tmp_path, name, namespace="shop")

    with deployed("payments") as payments, bank.busy():
        payments.apply()
        deployed("audit").configure(tables=[{"name": "ledger"}]).apply()
        deployed("archive").configure(suspend=True).apply()
        browser.wait_text("#pipelines", "payments")
        browser.evaluate("location.hash = 'shop/payments'")
        browser.wait_text("#heading", "Streaming")
        browser.wait_text("#tables", "public.accounts")
        browser.wait_text("#events", "Provisioned")
        rates = "document.querySelectorAll('polyline')[2].points.length"
        payments.wait(lambda: browser.evaluate(rates) > 15, "the throughput chart to fill")
        assert int(browser.text("#charts .card:last-child b").split()[0].replace(",", "")) > 0

        source.execute("insert into prices values (2, 'NaN')")
        browser.wait_text("#faults", "UnrepresentableValue")
        browser.wait_text("#tables", "Failed")
        browser.wait_text("#events", "UnrepresentableValue")
        assert browser.text("#pipelines a").startswith("payments"), "trouble comes first"
        browser.screenshot(ROOT / "target/console.png")
        browser.click("#faults button")
        browser.wait_text("#faults button", "Copied")


def test_names_and_messages_stay_text(pipeline, browser):
    pipeline.configure(tables=[{"name": '"<img src=x>"'}]).apply()
    browser.evaluate(f"location.hash = '{pipeline.namespace}/p'")
    browser.wait_text("#faults", "<img src=x>")
    browser.wait_text("#events", "<img src=x>")
    assert browser.evaluate("document.images.length") == 0


def test_the_form_hands_back_a_manifest_that_the_server_accepts(browser):
    browser.wait_text("#summary", "in all")
    browser.click("nav header a")
    fields = {"name": "draft", "namespace": "nowhere", "tables": "orders\n/sales\\..*/", "warehouse": "s3://lake/w"}
    for name, value in (fields | {"uri": "postgresql://cdc:secret@db/sales"}).items():
        browser.fill(f"[name={name}]", value)
    for name, value, answer in [
        ("interval", "5s", "must not hold a password"),
        ("uri", "postgresql://cdc@db/sales", '"nowhere" not found'),
        ("namespace", "default", "Accepted"),
    ]:
        browser.fill(f"[name={name}]", value)
        browser.click("form button")
        browser.wait_text("#result", answer)
    browser.screenshot(ROOT / "target/console-form.png")
    manifest = yaml.safe_load(browser.text("#result pre"))
    assert manifest["spec"]["tables"] == [{"name": "orders"}, {"pattern": "sales\\..*"}]
    assert "created" in cluster.apply([manifest], "--dry-run=server")
