"""Work for psycopg 3 and psycopg_pool."""

import os
from concurrent.futures import ThreadPoolExecutor

import psycopg
from psycopg.types.json import Jsonb
from psycopg_pool import ConnectionPool

CLIENTS = int(os.environ["CLIENTS"])
INSERT = "INSERT INTO item (owner, n, doc) VALUES (%s, %s, %s) RETURNING id"
COUNT = "SELECT count(*) FROM item WHERE owner = %s"


def expect(got, want):
    assert got == want, f"got {got!r}, want {want!r}"


def value(conn, query, *params):
    return conn.execute(query, params or None).fetchone()[0]


def pooled(owner):
    # Statements are prepared after five uses, and deallocated after a rollback.
    for n in range(20):
        with pool.connection() as conn:
            key = value(conn, INSERT, owner, n, Jsonb({"n": n}))
        with pool.connection() as conn:
            expect(value(conn, "SELECT doc FROM item WHERE id = %s", key), {"n": n})
            if n % 8 == 7:
                conn.rollback()

    with pool.connection() as conn:
        conn.cursor().executemany(INSERT, [(owner, n, None) for n in range(20, 100)])
        try:
            with conn.transaction():
                conn.execute(INSERT, (owner, 0, None))
            raise AssertionError("a duplicate was accepted")
        except psycopg.errors.UniqueViolation:
            expect(value(conn, COUNT, owner), 100)

    with pool.connection() as conn, conn.cursor().copy("COPY item (owner, n) FROM STDIN") as copy:
        for n in range(100, 2000):
            copy.write_row((owner, n))

    with pool.connection() as conn, conn.cursor("items") as cursor:
        cursor.execute("SELECT n FROM item WHERE owner = %s ORDER BY n", (owner,))
        expect([n for (n,) in cursor], list(range(2000)))


def autocommit(owner):
    with psycopg.connect(autocommit=True) as conn:
        conn.execute("SELECT set_config('app.tenant', %s, false)", (str(owner),))
        conn.execute(f"SET statement_timeout = {100_001 + owner}")
        for _ in range(20):
            expect(value(conn, COUNT, owner), 2000)
            expect(value(conn, "SELECT current_setting('app.tenant')"), str(owner))
        expect(value(conn, "SHOW statement_timeout"), f"{100_001 + owner}ms")

        # More statements than psycopg keeps prepared.
        for n in range(conn.prepared_max + 20):
            expect(conn.execute(f"SELECT %s + {n}", (owner,), prepare=True).fetchone(), (owner + n,))

        with conn.pipeline() as pipeline:
            counts = []
            for n in range(2000, 2020):
                conn.execute(INSERT, (owner, n, None))
                counts.append(conn.execute(COUNT, (owner,)))
            expect([c.fetchone()[0] for c in counts], list(range(2001, 2021)))
            pipeline.sync()
            # A read that is fetched before the Sync, and a write after it.
            expect(value(conn, COUNT, owner), 2020)
            conn.execute(INSERT, (owner, 2020, None))
        try:
            with conn.pipeline():
                for n in (-1, 0, -2):
                    conn.execute(INSERT, (owner, n, None))
            raise AssertionError("a duplicate was accepted")
        except psycopg.errors.UniqueViolation:
            expect(value(conn, COUNT, owner), 2021)

        with conn.cursor().copy("COPY (SELECT n FROM item WHERE owner = %s ORDER BY n) TO STDOUT", (owner,)) as copy:
            expect([int(n) for (n,) in copy.rows()], list(range(2021)))

        conn.read_only = True
        with conn.transaction(), conn.cursor("items", scrollable=True) as cursor:
            cursor.execute("SELECT n FROM item WHERE owner = %s ORDER BY n", (owner,))
            cursor.scroll(2019)
            expect(cursor.fetchall(), [(2019,), (2020,)])


with ConnectionPool(min_size=CLIENTS, check=ConnectionPool.check_connection) as pool:
    pool.wait()
    with pool.connection() as setup:
        setup.execute("CREATE TABLE item (id serial PRIMARY KEY, owner int, n int, doc jsonb, UNIQUE (owner, n))")
    with ThreadPoolExecutor(CLIENTS) as threads:
        list(threads.map(pooled, range(CLIENTS)))
        list(threads.map(autocommit, range(CLIENTS)))
