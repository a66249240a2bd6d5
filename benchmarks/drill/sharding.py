"""The scenario in which the store contract runs through a mongos, on collections that span two shards."""

from benchmarks.drill.audit import Report
from benchmarks.drill.mongo_cluster import SHARD_KEYS, connect
from picoflow.store import open_store
from picoflow.testing import StoreContract


def run_contract(url: str) -> Report:
    """Run each test of the contract on empty collections. One that fails raises its AssertionError."""
    tests = [name for name in dir(StoreContract) if name.startswith("test_")]
    shards: dict[str, set[str]] = {collection: set() for collection in SHARD_KEYS}
    with connect(url) as client:
        database = client.get_default_database()
        for name in tests:
            getattr(StoreContract(), name)(open_store(url))
            for collection, used in shards.items():
                counts = database[collection].aggregate([{"$collStats": {"count": {}}}])
                used.update(each["shard"] for each in counts if each["count"])
                database[collection].delete_many({})
    return Report(
        events={
            "contract tests passed": len(tests),
            "further shards with sessions": len(shards["sessions"]) - 1,
        },
        figures={"shards used": {collection: len(used) for collection, used in shards.items()}},
    )
