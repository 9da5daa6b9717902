"""The contract that a disk and object storage both keep."""

import os
import tempfile

import numpy as np
import pytest

from orchestrator import InputError, node_copies
from orchestrator.errors import DamagedFileError
from orchestrator.storage import Location
from orchestrator.study.arrays import read_shard, read_tensors, write_shard, write_tensors
from orchestrator.study.journal import Journal
from orchestrator.sweep.load import load_sweep


def test_write_list_read_and_delete(storage):
    name = "a b/é#1%20?.txt"
    assert (storage.files(), (storage / name).exists(), (storage / name).entry()) == (
        {},
        False,
        None,
    )
    (storage / name).write(b"one")
    (storage / name).write(b"three")
    assert {key: entry.size for key, entry in storage.files().items()} == {name: 5}
    assert (storage / name).read() == b"three" and (storage / "a b").is_folder()
    for _ in range(2):
        (storage / "a b").delete()
    with pytest.raises(FileNotFoundError):
        (storage / name).read()


def test_a_failed_write_leaves_what_was_there(storage):
    (storage / "file").write(b"whole")
    with pytest.raises(RuntimeError), (storage / "file").writing() as draft:
        draft.write_bytes(b"half")
        assert (storage / "file").read() == b"whole"
        raise RuntimeError
    assert ((storage / "file").read(), list(storage.files()), storage.files(partial=True)) == (
        b"whole",
        ["file"],
        {},
    )


def test_arrays_come_back_and_damage_shows(storage):
    values = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    write_shard(storage / "shard", values, {})
    write_tensors(storage / "tensors", {"x": values.T, "count": np.array(3)})
    assert np.array_equal(read_shard(storage / "shard")[0], values)
    assert np.array_equal(read_tensors(storage / "tensors")["x"], values.T)
    for name, read in (("shard", read_shard), ("tensors", read_tensors)):
        (storage / name).write((storage / name).read()[:-3])
        with pytest.raises(DamagedFileError):
            read(storage / name)
    storage.drop_local_copy()


def test_a_full_node_drops_its_oldest_copies(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (folder := node_copies.folder_of("s3://bucket/study")).mkdir(parents=True)
    for age, name in enumerate(["new", "middle", "old", ".arriving.partial"]):
        (folder / name).touch()
        os.utime(folder / name, (100 - age, 100 - age))
    monkeypatch.setattr(node_copies, "SPARE_BYTES", 0)
    node_copies.make_room(0)
    assert len(list(folder.iterdir())) == 4
    node_copies.make_room(10**18)
    assert {file.name for file in folder.iterdir()} == {".arriving.partial", "middle", "new"}


def test_making_room_survives_a_folder_that_another_worker_drops(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for name in ("going", "staying"):
        (folder := node_copies.folder_of(f"s3://bucket/{name}")).mkdir(parents=True)
        (folder / "copy").touch()
    scandir = os.scandir

    def drop_first(path):
        if str(path).endswith("going"):
            node_copies.drop("s3://bucket/going")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", drop_first)
    node_copies.make_room(10**18)
    assert not (folder / "copy").exists()


def test_two_writers_share_a_journal(storage):
    one, other = Journal(storage, "json"), Journal(storage, "json")
    one.add(b"1"), other.add(b"2"), other.add(b"1")
    assert (sorted(one.unread()), list(one.unread())) == ([b"1", b"2"], [])


@pytest.mark.parametrize(
    "uri", ["s3://key:hush@bucket/x", "s3://key:a/hush@bucket", "s3://bucket/x?secret_key=hush"]
)
def test_a_uri_may_not_carry_a_secret(uri):
    for use in (Location.of, lambda path: load_sweep({}, path)):
        with pytest.raises(InputError) as error:
            use(uri)
        assert "hush" not in str(error.value)
