"""The shop with row-level security. No query names its shop, and the tenants share a pool of connections."""

import psycopg
from psycopg_pool import ConnectionPool

from serving import SHOPS, expect, serve

SET_TENANT = "SELECT set_config('app.tenant', %s, true)"
INSERT = "INSERT INTO purchase (shop, product_id) VALUES (%s, %s)"


def handle(request, shop):
    with pool.connection() as conn:
        conn.execute(SET_TENANT, [str(shop)])
        product, price = conn.execute("SELECT id, price FROM product ORDER BY id LIMIT 1").fetchone()
        owners = conn.execute("SELECT shop FROM product").fetchall()
        expect(set(owners), {(shop,)})
        (sold,) = conn.execute("SELECT count(*) FROM purchase LEFT JOIN product ON product.id = product_id").fetchone()
        answer = [price, len(owners), sold]
        if request == "buy":
            conn.execute(INSERT, [shop, product])
            answer += conn.execute("SELECT count(*) FROM purchase").fetchone()
        return answer


def extras():
    def visible():
        return conn.execute("SELECT shop FROM product UNION SELECT shop FROM purchase").fetchall()

    with pool.connection() as conn:
        for end in (conn.commit, conn.rollback):
            expect(visible(), [])
            conn.execute(SET_TENANT, ["1"])
            with conn.transaction(force_rollback=True):
                conn.execute(SET_TENANT, ["2"])
                expect(visible(), [(2,)])
            expect(visible(), [(1,)])
            try:
                with conn.transaction():
                    conn.execute(INSERT, [2, 201])
                raise AssertionError("a tenant wrote another's row")
            except psycopg.errors.InsufficientPrivilege:
                expect(visible(), [(1,)])
            end()
        expect(visible(), [])


with ConnectionPool(min_size=SHOPS) as pool:
    serve(handle, extras)
