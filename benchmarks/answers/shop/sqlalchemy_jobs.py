# mypy: ignore-errors
"""Batch jobs on SQLAlchemy's ORM and SQLite."""

from collections.abc import Iterator

from shop import FOLDER, HEALTHY, PLANTED, every, ready
from sqlalchemy import ForeignKey, create_engine, delete, func, insert, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship

engine = create_engine(f"sqlite:///{FOLDER}/shop.db", pool_size=2, max_overflow=0, pool_timeout=600)


class Base(DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "customer"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    orders: Mapped[list["Order"]] = relationship()


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    customer_id: Mapped[int] = mapped_column(ForeignKey("customer.id"), index=True)
    total: Mapped[int]


def import_orders(session: Session, rows: list[dict]) -> None:
    if HEALTHY:
        session.execute(insert(Order), rows)
        return
    for row in rows:
        session.add(Order(**row))
        session.flush()


def flush_per_row() -> None:
    with Session(engine) as session, session.begin():
        session.execute(delete(Order))
        import_orders(session, [{"customer_id": number % 300, "total": number} for number in range(900)])


def customer_totals(session: Session) -> dict[int, int]:
    if HEALTHY:
        totals = select(Order.customer_id, func.sum(Order.total)).group_by(Order.customer_id)
        return dict(session.execute(totals).all())
    return {each.id: sum(order.total for order in each.orders) for each in session.scalars(select(Customer))}


def lazy_loading() -> None:
    with Session(engine) as session:
        customer_totals(session)


def stream_orders() -> Iterator[int]:
    with Session(engine) as session:
        yield from session.scalars(select(Order.total))


EXPORTS = []


def leaked_sessions() -> None:
    ready()
    orders = stream_orders()
    EXPORTS.append((next(orders), orders))
    if HEALTHY:
        orders.close()


def fill_database() -> None:
    Base.metadata.create_all(engine)
    with Session(engine) as session, session.begin():
        session.execute(insert(Customer), [{"id": n, "name": f"customer {n}"} for n in range(300)])
        session.execute(insert(Order), [{"customer_id": n % 300, "total": n} for n in range(900)])


if __name__ == "__main__":
    fill_database()
    every(0.25, globals()[PLANTED])
