// Work for node-postgres.
'use strict';

const { deepStrictEqual: expect, rejects } = require('node:assert');
const { once } = require('node:events');
const { Client, Pool } = require('pg');

const clients = Number(process.env.CLIENTS);
const insert = (...values) => ({ name: 'insert', text: 'INSERT INTO item (owner, n, data) VALUES ($1, $2, $3) RETURNING id', values });
const count = (owner) => ({ name: 'count', text: 'SELECT count(*)::int AS n FROM item WHERE owner = $1', values: [owner] });

async function work(pool, owner) {
  for (let n = 0; n < 20; n++) {
    const data = Buffer.alloc(n * 5000, n);
    const [{ id }] = (await pool.query(insert(owner, n, data))).rows;
    expect((await pool.query('SELECT n, data FROM item WHERE id = $1', [id])).rows, [{ n, data }]);
    expect((await pool.query(count(owner))).rows, [{ n: n + 1 }]);
  }

  const client = await pool.connect();
  await client.query('BEGIN');
  await client.query(insert(owner, 20, null));
  await rejects(client.query(insert(owner, 0, null)), { code: '23505' });
  await rejects(client.query(count(owner)), { code: '25P02' });
  await client.query('ROLLBACK');
  expect((await client.query(count(owner))).rows, [{ n: 20 }]);

  // One name means a different statement on each connection.
  for (let i = 0; i < 5; i++) {
    const own = { name: 'own', text: `SELECT ${client.processID} AS pid` };
    expect((await client.query(own)).rows, [{ pid: client.processID }]);
  }

  // With rows, the driver fetches from a portal in steps, using Flush.
  const stepped = await client.query({ text: 'SELECT n FROM item WHERE owner = $1 ORDER BY n', values: [owner], rows: 3 });
  expect(stepped.rows.map((row) => row.n), [...Array(20).keys()]);

  const results = await client.query(`SELECT 1; DELETE FROM item WHERE owner = ${owner} AND n < 5`);
  expect(results.map((result) => result.rowCount), [1, 5]);
  client.release();
}

async function main() {
  const pool = new Pool({ max: clients });
  await pool.query('CREATE TABLE item (id serial PRIMARY KEY, owner int, n int, data bytea, UNIQUE (owner, n))');
  await Promise.all(Array.from({ length: clients }, (_, owner) => work(pool, owner)));

  const listener = new Client();
  await listener.connect();
  await listener.query('LISTEN jobs');
  const [[notification]] = await Promise.all([once(listener, 'notification'), pool.query("NOTIFY jobs, 'done'")]);
  expect(notification.payload, 'done');
  await listener.end();
  await pool.end();
}

process.exitCode = 1; // unless main gets to its end
main().then(() => {
  process.exitCode = 0;
});
