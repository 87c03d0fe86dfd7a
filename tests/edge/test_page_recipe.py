import shutil
import signal

import pytest

from cdc import backends
from cdc.config.views import views_of
from cdc.errors import ConfigError, OutageError
from cdc.load import load_pipeline, load_settings
from tests.edge.products import add_recipe
from tests.support.waiting import wait_for_value, wait_until

SPU = "changgou_goods.tb_spu"


@pytest.fixture
def shop(shop):
    add_recipe(shop, "product-page")
    shop.folder = shop.path / "pages"
    shop.template = shop.path / "listeners/product-page/item.html"
    return shop


def pages(shop):
    return {path.name for path in shop.folder.glob("*.html")}


def open_view(shop):
    pipeline = load_pipeline(load_settings(shop.path / "cdc.toml"))
    return backends.open_view(views_of(pipeline)["product_page"], pipeline)


def test_a_page_comes_with_the_sale_follows_changes_and_goes(shop):
    product = shop.add_product(name='<script>"华为" & {{ 1 + 1 }}', image='x" onerror="alert(1)')
    on_sale = shop.add_product(is_marketable="1")
    shop.add_sku(product, price=399900)
    daemon = shop.start()
    wait_for_value(lambda: pages(shop), {f"{on_sale}.html"})

    page = shop.folder / f"{product}.html"
    shop.shelve(product)
    wait_until(page.exists)
    text = page.read_text(encoding="utf-8")
    assert "<h1>&lt;script&gt;&#34;华为&#34; &amp; {{ 1 + 1 }}</h1>" in text
    assert 'src="x&#34; onerror=&#34;alert(1)"' in text
    assert "¥3999.00" in text and "None" not in text

    with page.open(encoding="utf-8") as being_read:
        shop.mysql.execute("UPDATE changgou_goods.tb_sku SET price = 150")
        wait_until(lambda: "¥1.50" in page.read_text(encoding="utf-8"))
        assert being_read.read() == text

    shop.shelve(product, on=False)
    wait_for_value(lambda: pages(shop), {f"{on_sale}.html"})

    shutil.rmtree(shop.folder)
    wait_for_value(lambda: pages(shop), {f"{on_sale}.html"})

    shop.template.write_text("{% include 'head.html' %}{{ name }}")
    shop.template.with_name("head.html").write_text("new look: ")
    daemon.signal(signal.SIGHUP)
    wait_for_value((shop.folder / f"{on_sale}.html").read_bytes, "new look: 华为手机".encode())


def test_sync_and_verify_work_on_pages(shop):
    right, stale, missing = (shop.add_product(is_marketable="1") for _ in range(3))
    assert shop.cdc("sync", "product_page").returncode == 0
    (shop.folder / f"{stale}.html").write_bytes(b"\xff defaced")
    (shop.folder / f"{missing}.html").unlink()
    for name in ("404404.html", "style.css"):
        (shop.folder / name).write_text("by someone else")

    found = shop.cdc("verify", "product_page")
    assert found.returncode == 1
    assert [key in found.stdout for key in (right, stale, missing, "404404")] == [False, True, True, True]
    assert shop.cdc("verify", "product_page", "--repair", "--adopt").returncode == 0
    assert pages(shop) == {f"{key}.html" for key in (right, stale, missing)}
    assert (shop.folder / "style.css").exists()


def test_no_key_and_no_link_leads_out_of_the_folder(shop):
    names = {"../outside": "%2E.%2Foutside", "/etc/x": "%2Fetc%2Fx", ".cdc": "%2Ecdc", "%2F": "%252F"}
    names |= {"a\0b": "a%00b", "华为 1": "华为 1", "link": "link"}
    for key in names:
        shop.add_product(id=key, is_marketable="1")
    outside = shop.write("outside.html", "not cdc's")
    shop.folder.mkdir()
    for link in ("link.html", ".cdc-draft"):
        (shop.folder / link).symlink_to(outside)
    with open_view(shop) as view:
        assert view.refresh([*names, "x" * 1000]) == {}
        assert pages(shop) == {f"{name}.html" for name in names.values()}
        assert {key for page in view.target.stored_keys() for key in page} == set(names)
        shop.mysql.execute(f"DELETE FROM {SPU}")
        assert view.refresh(names) == {}
    assert (pages(shop), outside.read_text()) == (set(), "not cdc's")


def test_one_products_failure_is_its_own_and_the_folders_is_an_outage(shop):
    good, bad, blocked = (shop.add_product(is_marketable="1", sale_num=number) for number in (1, 0, 1))
    shop.write("listeners/product-page/item.html", "{{ 1 / caption | length }}")
    shop.mysql.execute(f"UPDATE {SPU} SET caption = REPEAT('x', sale_num)")
    (shop.folder / f"{blocked}.html").mkdir(parents=True)
    with open_view(shop) as view:
        rejected = view.refresh([good, bad, blocked])
        assert set(rejected) == {bad, blocked}
        assert "ZeroDivisionError" in rejected[bad]
        assert (shop.folder / f"{good}.html").read_text() == "1.0"
        shutil.rmtree(shop.folder)
        shop.folder.write_text("a file in its place")
        with pytest.raises(OutageError, match="cannot be used"):
            view.refresh([good])


def test_mistakes_in_the_template_or_the_declaration_are_named(shop):
    def complaint():
        with pytest.raises(ConfigError) as error, open_view(shop) as view:
            view.probe()
        return f"{error.value.message} {error.value.hint}"

    for template, expected in {
        b"{{ nmae }}": "Did you mean `name`?",
        b"\n{% if name %}": "line 2",
        b"{{ name | nonesuch }}": "nonesuch",
        b"{% include 'gone.html' %}": "gone.html: No such file",
        b"{% include name %}": "choose a template by a value",
        "手机".encode("gbk"): "not UTF-8",
    }.items():
        shop.template.write_bytes(template)
        assert expected in complaint()

    shop.template.write_text("{{ name }}")
    declaration = shop.path / "listeners/product-page.toml"
    shipped = declaration.read_text()
    for file, expected in {
        "../pages/{id}/index.html": "needs each part of its key in `file`",
        "../pages/{id}": "a name with its key and an extension",
        "product-page/{id}.html": "among its pages",
        "../cdc.toml/{id}.html": "cannot make files",
    }.items():
        declaration.write_text(shipped.replace('"../pages/{id}.html"', f'"{file}"'))
        assert expected in complaint()
