"""The shop with SQLAlchemy's ORM session."""

from sqlalchemy import ForeignKey, create_engine, func, inspect, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from serving import expect, serve

engine = create_engine("postgresql+psycopg://", pool_pre_ping=True)


class Base(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True)
    shop: Mapped[int]


class Product(Base):
    __tablename__ = "product"
    price: Mapped[int]


class Purchase(Base):
    __tablename__ = "purchase"
    product_id: Mapped[int] = mapped_column(ForeignKey("product.id"))


def handle(request, shop):
    # A session that only reads ends in ROLLBACK.
    with Session(engine) as session:
        product = session.get(Product, 100 * shop + 1)
        answer = [
            product.price,
            session.scalar(select(func.count(Product.id)).where(Product.shop == shop)),
            session.scalar(select(func.count(Purchase.id)).join(Product).where(Product.shop == shop)),
        ]
        if request == "buy":
            session.add(Purchase(shop=shop, product_id=product.id))
            answer.append(session.scalar(select(func.count(Purchase.id)).where(Purchase.shop == shop)))
            session.commit()
        return answer


def extras():
    expect([c["name"] for c in inspect(engine).get_columns("product")], ["id", "shop", "price"])
    price = select(Product.price).where(Product.id == 1)
    with Session(engine) as session:
        # The savepoint is made before the transaction has a server.
        expect(session.scalar(price), 2)
        try:
            with session.begin_nested():
                session.get(Product, 1, with_for_update=True).price = 5
                expect(session.scalar(price), 5)
                session.add(Purchase(shop=0, product_id=-1))
            raise AssertionError("a purchase of no product was accepted")
        except IntegrityError:
            expect(session.scalar(price), 2)
        session.commit()

        ids = select(Product.id).where(Product.shop == 0).order_by(Product.id)
        streamed = session.scalars(ids, execution_options={"stream_results": True, "yield_per": 3})
        expect([(n, session.scalar(price)) for n in streamed], [(n, 2) for n in range(1, 11)])


serve(handle, extras)
