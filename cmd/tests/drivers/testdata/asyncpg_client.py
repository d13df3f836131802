"""Work for asyncpg. Its pool resets a connection on every release."""

import asyncio
import os

import asyncpg

CLIENTS = int(os.environ["CLIENTS"])
SCHEMA = """
CREATE TYPE mood AS ENUM ('sad', 'fine');
CREATE TYPE spot AS (name text, moods mood[]);
CREATE TABLE item (id serial PRIMARY KEY, owner int, n int, spot spot, UNIQUE (owner, n));
"""
INSERT = "INSERT INTO item (owner, n, spot) VALUES ($1, $2, $3) RETURNING id"
COUNT = "SELECT count(*) FROM item WHERE owner = $1"


def expect(got, want):
    assert got == want, f"got {got!r}, want {want!r}"


async def work(pool, owner):
    # The first use of a custom type makes asyncpg look it up, between Parse and Bind.
    for n in range(20):
        spot = (f"é{n}", ["fine", "sad"])
        key = await pool.fetchval(INSERT, owner, n, spot)
        expect(tuple(await pool.fetchval("SELECT spot FROM item WHERE id = $1", key)), spot)

    await pool.executemany(INSERT, [(owner, n, None) for n in range(20, 100)])
    await pool.copy_records_to_table("item", columns=["owner", "n"], records=[(owner, n) for n in range(100, 1000)])

    async with pool.acquire() as conn:
        await conn.execute(f"SET app.tenant = '{owner}'")
        count = await conn.prepare(COUNT)
        for readonly in (False, True):
            async with conn.transaction(readonly=readonly):
                cursor = conn.cursor("SELECT n FROM item WHERE owner = $1 ORDER BY n", owner)
                expect([row["n"] async for row in cursor], list(range(1000)))
            expect(await count.fetchval(owner), 1000)
        expect(await conn.fetchval("SELECT current_setting('app.tenant')"), str(owner))
    expect(await pool.fetchval("SELECT current_setting('app.tenant', true)") or "", "")

    try:
        await pool.execute("SELECT pg_sleep(600)", timeout=0.1)
        raise AssertionError("the sleep was not cancelled")
    except asyncio.TimeoutError:
        expect(await pool.fetchval(COUNT, owner), 1000)


async def listen(pool, sender):
    conns = [await pool.acquire() for _ in range(CLIENTS)]
    inboxes = [asyncio.Queue() for _ in conns]
    for conn, inbox in zip(conns, inboxes):
        await conn.add_listener("Jobs", lambda _conn, _pid, _channel, text, inbox=inbox: inbox.put_nowait(text))
    for n in range(5):
        await sender.execute("SELECT pg_notify('Jobs', $1)", str(n))
    for conn, inbox in zip(conns, inboxes):
        expect([await inbox.get() for _ in range(5)], list("01234"))
        await pool.release(conn)


async def main():
    admin = await asyncpg.connect()
    await admin.execute(SCHEMA)
    async with asyncpg.create_pool(min_size=CLIENTS, max_size=CLIENTS) as pool:
        await asyncio.gather(*(work(pool, owner) for owner in range(CLIENTS)))
        await listen(pool, admin)

        # asyncpg prepares a cached statement again when its result changes shape.
        async def widths():
            rows = await asyncio.gather(*(pool.fetchrow("SELECT * FROM item LIMIT 1") for _ in range(3 * CLIENTS)))
            return {len(row) for row in rows}

        expect(await widths(), {4})
        await admin.execute("ALTER TABLE item ADD note text")
        expect(await widths(), {5})
    await admin.close()


asyncio.run(main())
