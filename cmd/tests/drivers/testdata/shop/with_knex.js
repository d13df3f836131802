// The shop with Knex. shop_test.go describes the requests.
'use strict';

const { deepStrictEqual: expect, rejects } = require('node:assert');
const { createInterface } = require('node:readline');

const knex = require('knex')({ client: 'pg', connection: {} });
const shops = [...Array(Number(process.env.SHOPS)).keys()];
const count = async (query) => Number((await query.count())[0].count);

function handle(request, shop) {
  return knex.transaction(async (trx) => {
    const product = await trx('product').where({ id: 100 * shop + 1 }).first();
    const answer = [
      product.price,
      await count(trx('product').where({ shop })),
      await count(trx('purchase').join('product', 'product.id', 'product_id').where('product.shop', shop)),
    ];
    if (request === 'buy') {
      await trx('purchase').insert({ shop, product_id: product.id });
      answer.push(await count(trx('purchase').where({ shop })));
    }
    return answer.join(' ');
  });
}

const migrationSource = {
  getMigrations: async () => ['note'],
  getMigrationName: (name) => name,
  getMigration: async () => ({
    up: (db) => db.schema.createTable('note', (table) => table.text('body')),
    down: (db) => db.schema.dropTable('note'),
  }),
};

// The INSERT waits for a lock that is held until Knex has reported the timeout.
async function timeOut(db) {
  const holder = await knex.transaction();
  await holder.raw('LOCK note');
  await rejects(db('note').insert({ body: 'late' }).timeout(500, { cancel: true }), { name: 'KnexTimeoutError' });
  // An INSERT that was not cancelled would never leave the lock's queue.
  while (await count(holder('pg_locks').whereRaw("relation = 'note'::regclass AND NOT granted")));
  await holder.commit();
}

async function extras() {
  await knex.migrate.latest({ migrationSource });
  await timeOut(knex);
  const trx = await knex.transaction();
  expect(await count(trx('product').where({ shop: 0 })), 10);
  await timeOut(trx);
  await rejects(count(trx('note')), { code: '25P02' });
  await trx.rollback();
  expect(await count(knex('note')), 0);
  await knex.migrate.rollback({ migrationSource });
  expect(await knex.schema.hasTable('note'), false);
  return 'ok';
}

async function main() {
  for await (const request of createInterface({ input: process.stdin })) {
    console.log(request === 'extras' ? await extras() : (await Promise.all(shops.map((shop) => handle(request, shop)))).join(', '));
  }
  await knex.destroy();
}

main();
