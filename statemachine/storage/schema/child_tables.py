"""The tables through which executions wait for their children."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Table, Text

from statemachine.storage.schema.tables import PREFIX, _Id, _index, metadata

# One for each child that a parent has waited for. It stays until the parent is pruned.
# If the child is erased with its agent, `child_id` is negated, and so matches no execution.
links = Table(
    PREFIX + "links",
    metadata,
    Column("child_id", _Id, primary_key=True, autoincrement=False),
    Column("parent_id", BigInteger, nullable=False),
    Column("step", Text),  # the parent's, the same across attempts and redrives; null in a Map
    Column("redrives", Integer, nullable=False),  # the parent's, when it last began to wait
    Column("token", Text),  # of the parent's wait; null once the child's end has been passed on
    Column("reopens", Boolean, nullable=False),  # the child is yet to be redriven for that wait
    Column("map_id", BigInteger),
    Column("item", Integer),
    _index("links_parent", "parent_id", "step"),
    _index("links_waiting", "parent_id", "token", where="token IS NOT NULL"),
    _index("links_open", "child_id", where="token IS NOT NULL"),
    _index("links_item", "map_id", "item", where="map_id IS NOT NULL"),
)

# One for each attempt of a Map whose items are children. A redrive goes on with the same one.
map_runs = Table(
    PREFIX + "map_runs",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("parent_id", BigInteger, nullable=False),
    Column("step", Text, nullable=False),
    Column("redrives", Integer, nullable=False),
    Column("token", Text),  # of the parent's wait; null once the run has ended
    Column("state_name", Text, nullable=False),  # JSON
    Column("definition", Text, nullable=False),  # the children's
    Column("settings", Text, nullable=False),  # JSON
    Column("started_at", Double, nullable=False),
    Column("total", Integer, nullable=False),  # items, or batches
    Column("next_item", Integer, nullable=False),  # the first that is yet to be started or reopened
    Column("active", Integer, nullable=False),
    Column("succeeded", Integer, nullable=False),
    Column("failed", Integer, nullable=False),
    Column("failed_items", Integer, nullable=False),  # of which a batch holds several
    Column("has_room", Boolean, nullable=False),  # for more children, once workers have caught up
    _index("map_runs_parent", "parent_id", "step"),
    _index("map_runs_open", "id", where="token IS NOT NULL AND has_room"),
    sqlite_autoincrement=True,
)

map_items = Table(
    PREFIX + "map_items",
    metadata,
    Column("map_id", BigInteger, primary_key=True),
    Column("item", Integer, primary_key=True),
    Column("input", Text, nullable=False),
)

# Each says only that something about a child or a Map may have changed. Rows are never updated,
# so writing one waits for no lock.
child_mail = Table(
    PREFIX + "child_mail",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("child_id", BigInteger),
    Column("map_id", BigInteger),
    sqlite_autoincrement=True,
)
