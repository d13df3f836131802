package driver

import "fmt"

// The shop's size at the start of a run.
const (
	customers, products = 2000, 1000
	ordersPerCustomer   = 5
	itemsPerOrder       = 3
	orders              = customers * ordersPerCustomer
)

// ShopSQL makes the tables of ORM, in a new schema named fixture.
var ShopSQL = fmt.Sprintf(`create schema fixture;
create table fixture.customers (id int primary key, name text not null, email text not null, spent int not null default 0);
create table fixture.products (id int primary key, name text not null, price int not null);
create table fixture.orders (id serial primary key, customer_id int not null, total int not null, placed timestamptz not null default now());
create table fixture.items (id serial primary key, order_id int not null, product_id int not null, quantity int not null);
insert into fixture.customers select i, 'Customer ' || i, 'customer' || i || '@example.com' from generate_series(1, %[1]d) i;
insert into fixture.products select i, 'Product ' || i, 100 + i from generate_series(1, %[2]d) i;
insert into fixture.orders (customer_id, total) select 1 + i %% %[1]d, i from generate_series(1, %[3]d) i;
insert into fixture.items (order_id, product_id, quantity) select 1 + i %% %[3]d, 1 + i / 7 %% %[2]d, 1 + i %% 4 from generate_series(1, %[4]d) i;
alter table fixture.orders add foreign key (customer_id) references fixture.customers;
alter table fixture.items add foreign key (order_id) references fixture.orders, add foreign key (product_id) references fixture.products;
create index on fixture.orders (customer_id);
create index on fixture.items (order_id);
analyze fixture.customers, fixture.products, fixture.orders, fixture.items`, customers, products, orders, orders*itemsPerOrder)

var (
	findCustomer = newStatement("customer", "SELECT 1",
		"SELECT c.id, c.name, c.email, c.spent FROM fixture.customers c WHERE c.id = ? LIMIT 1")
	listOrders = newList("orders", ordersPerCustomer, fmt.Sprint(
		"SELECT o.customer_id, o.id, o.total, o.placed FROM fixture.orders o WHERE o.customer_id = ? ORDER BY o.id DESC LIMIT ", ordersPerCustomer))
	joinItems = newList("items", itemsPerOrder,
		"SELECT i.order_id, i.quantity, p.name, p.price FROM fixture.items i JOIN fixture.products p ON p.id = i.product_id WHERE i.order_id = ?")
	addOrder = newStatement("order", "INSERT 0 1",
		"INSERT INTO fixture.orders (customer_id, total) VALUES (?, ?) RETURNING customer_id, id")
	charge = newStatement("charge", "UPDATE 1", "UPDATE fixture.customers SET spent = spent + ? WHERE id = ?")
)

func newList(name string, rows int, sql string) *statement {
	s := newStatement(name, fmt.Sprint("SELECT ", rows), sql)
	s.rows = rows
	return s
}

// ORM is a web application's mix on the tables of ShopSQL. Of ten transactions,
// three find a row by its key, three list rows by a foreign key, three join two
// tables, and one inserts and updates between BEGIN and COMMIT.
func ORM(p Protocol) Script {
	return newScript(p, func(c *Conn) error {
		customer := c.pick(customers)
		switch kind := c.pick(10); {
		case kind <= 3:
			return c.execute(p, findCustomer, customer, customer)
		case kind <= 6:
			return c.execute(p, listOrders, customer, customer)
		case kind <= 9:
			order := c.pick(orders)
			return c.execute(p, joinItems, order, order)
		}
		return c.placeOrder(p, customer, c.pick(100))
	}, findCustomer, listOrders, joinItems, begin, addOrder, charge, commit)
}

func (c *Conn) placeOrder(p Protocol, customer, total int) error {
	if err := c.execute(p, begin, noRow); err != nil {
		return err
	}
	if err := c.execute(p, addOrder, customer, customer, total); err != nil {
		return err
	}
	if err := c.execute(p, charge, noRow, total, customer); err != nil {
		return err
	}
	return c.execute(p, commit, noRow)
}
