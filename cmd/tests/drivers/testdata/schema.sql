CREATE EXTENSION citext;
CREATE SCHEMA shop;
CREATE TYPE shop.state AS ENUM ('open', 'paid');
CREATE DOMAIN shop.price AS numeric(10, 2) CHECK (VALUE >= 0);
CREATE TABLE shop.customer (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, email citext UNIQUE, profile jsonb);
CREATE TABLE shop.purchase (
    id serial PRIMARY KEY,
    customer int REFERENCES shop.customer,
    state shop.state DEFAULT 'open',
    total shop.price,
    changed timestamptz
) PARTITION BY HASH (id);
SELECT format('CREATE TABLE shop.purchase_%s PARTITION OF shop.purchase FOR VALUES WITH (MODULUS 12, REMAINDER %1$s)', n)
FROM generate_series(0, 11) n \gexec
CREATE INDEX ON shop.purchase (customer) WHERE state = 'open';
CREATE FUNCTION shop.stamp() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.changed := now();
    RETURN NEW;
END $$;
CREATE TRIGGER stamp BEFORE INSERT OR UPDATE ON shop.purchase FOR EACH ROW EXECUTE FUNCTION shop.stamp();
CREATE UNLOGGED TABLE shop.visit AS SELECT n FROM generate_series(1, 100) n;

INSERT INTO shop.customer (email, profile)
SELECT 'Zoë' || n || '@example.com', jsonb_build_object('note', E'tab\there\n' || n) FROM generate_series(1, 500) n;
INSERT INTO shop.purchase (customer, total) SELECT n % 500 + 1, n / 7.0 FROM generate_series(1, 10000) n;
SELECT lo_from_bytea(0, convert_to(repeat('invoice', 10000), 'UTF8'));

CREATE VIEW shop.balance AS SELECT customer, sum(total) AS total FROM shop.purchase GROUP BY customer;
CREATE MATERIALIZED VIEW shop.best AS SELECT * FROM shop.balance ORDER BY total DESC LIMIT 10;
COMMENT ON VIEW shop.balance IS 'What''s owed';
GRANT SELECT ON shop.balance TO other;
