"""Random edits, while three workers are frozen, killed and restarted. CDC_TEST_EDITS makes it longer."""

import os
import random

from tests.apply.dead import count_dead_letters
from tests.shop.test_faults import wait_for_first_fills
from tests.shop.truth import AD, CONTENT, SKU, SPU, expected_documents, wait_until_equal_to_mysql
from tests.support.waiting import wait_until

EDITS = int(os.environ.get("CDC_TEST_EDITS", 1200))
SEED = int(os.environ.get("CDC_TEST_SEED", 1))
EDITS_BETWEEN_FAULTS = 60
FIRST_ID = 1_148_477_873_158_365_001
NEW_SKU = f"""INSERT INTO {SKU} (id, spu_id, sn, name, price, num, create_time, spec)
    VALUES (%(new_sku)s, %(spu)s, '', '手机', %(number)s, 9, NOW(), '{{"颜色": "%(number)s"}}')"""
SHELVE = f"REPLACE INTO {SPU} (id, is_marketable) VALUES (%(spu)s, %(flag)s)"
AN_AD = f"""REPLACE INTO {AD} (id, position, url, status, start_time, end_time)
    VALUES (%(row)s, %(position)s, %(number)s, %(flag)s, '2000-01-01', '2999-01-01')"""
STATEMENTS = [
    *[NEW_SKU] * 4,
    *[SHELVE, AN_AD] * 2,
    f"UPDATE {SPU} SET is_marketable = %(flag)s WHERE id <= %(spu)s",
    f"DELETE FROM {SPU} WHERE id = %(spu)s",
    f"DELETE FROM {SKU} WHERE spu_id = %(spu)s",
    f"UPDATE {SKU} SET num = %(number)s WHERE spu_id = %(spu)s",
    f"UPDATE {SKU} SET status = 2 - %(flag)s WHERE spu_id = %(spu)s LIMIT 1",
    f"UPDATE {SKU} SET spu_id = %(spu)s ORDER BY id DESC LIMIT 1",
    f"DELETE FROM {AD} WHERE id = %(row)s",
    f"DELETE FROM {CONTENT} WHERE id = %(row)s",
    f"""REPLACE INTO {CONTENT} (id, category_id, url, status, sort_order)
        VALUES (%(row)s, MOD(%(number)s, 3), %(number)s, %(flag)s, %(number)s)""",
]


def random_edit(chance, count):
    """A statement and its values, on few enough rows that changes to one key often race."""
    return chance.choice(STATEMENTS), {
        "spu": str(FIRST_ID + chance.randrange(12)),
        "new_sku": str(FIRST_ID + 100 + count),
        "row": chance.randrange(1, 10),
        "position": chance.choice(["top", "TOP", "side", "首页"]),
        "flag": chance.choice("011"),
        "number": chance.randrange(10_000),
    }


def test_views_converge_with_no_repair(shop):
    chance = random.Random(SEED)
    # A restart refills a view that follows the clock, and that would hide a lost update.
    ads = shop.path / "listeners/ads.toml"
    ads.write_text(ads.read_text().replace("NOW()", "'2030-01-01'"))
    # So would a restart that finds the index empty. No edit touches this product.
    shop.add_sku(shop.add_product(id="9", is_marketable="1"), id="1")
    shop.start("--only", "capture")
    workers = [shop.start("--only", "apply")]
    wait_for_first_fills(workers[0])
    workers += [shop.start("--only", "apply") for _ in range(2)]

    def fills():
        return sum(daemon.log.count('"filling"') for daemon in shop.daemons)

    fills_before = fills()
    with shop.mysql.connect() as connection, connection.cursor() as cursor:
        for number in range(1, EDITS + 1):
            cursor.execute(*random_edit(chance, number))
            if number % EDITS_BETWEEN_FAULTS == 0:
                victim = chance.randrange(len(workers))
                fault = chance.choice(["freeze", "freeze", "thaw", "thaw", "kill"])
                getattr(workers[victim], fault)()
                if fault == "kill":
                    workers[victim] = shop.start("--only", "apply")
    # Frozen workers wake last, with whatever they had read, after the others have written newer rows.
    workers[0].thaw()
    queues = shop.broker.queues()
    wait_until(lambda: not any(shop.broker.depth(queue) for queue in queues))
    for worker in workers:
        worker.thaw()

    assert len(expected_documents(shop.mysql)) > 1
    wait_until_equal_to_mysql(shop)
    assert [worker.stop() for worker in workers] == [0, 0, 0]
    wait_until_equal_to_mysql(shop, timeout=0)
    assert fills() == fills_before
    assert count_dead_letters(shop, shop.broker) == 0
