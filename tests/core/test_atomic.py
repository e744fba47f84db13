"""Atomic writes from several threads of one process."""

import time
from concurrent.futures import ThreadPoolExecutor

from pipeline.core.storage.atomic import atomic_file


def test_threads_that_write_one_file_all_succeed_and_leave_one_whole_version(tmp_path):
    def write(letter):
        with atomic_file(tmp_path / "file") as partial, partial.open("w") as file:
            file.write(letter)
            time.sleep(0.01)
            file.write(letter)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, "abcd"))
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
    assert (tmp_path / "file").read_text() in ("aa", "bb", "cc", "dd")
