import dataclasses
import subprocess
import sys

import psutil
import pytest

from tfbackend import errors, storage
from tfbackend.runs import directory
from tfbackend.runs.lease import Holder, Lease, hold


@pytest.fixture
def folder(tmp_path):
    return directory.RunFolder(str(tmp_path))


def plant(folder, **changes):
    lease = Lease(folder, dataclasses.replace(Holder.this_launch(), **changes))
    storage.write_bytes(lease.file, b"")
    storage.write_bytes(lease.fence, b"")
    return lease


def test_a_live_holder_is_named_and_left_undisturbed(folder):
    with hold(folder, take_over=False) as first:
        match = f"in use by process {first.holder.process_id} .*--take_over"
        with pytest.raises(errors.InputError, match=match), hold(folder, take_over=False):
            pass
        assert first.is_held()
        assert storage.exists(first.fence)
    assert not storage.file_sizes(folder.path)


def test_a_killed_local_holder_frees_the_run_at_once_and_its_workers_lose_their_permit(folder):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        started = int(psutil.Process(child.pid).create_time())
        old = plant(folder, process_id=child.pid, started=started)
        assert not old.holder.is_known_dead()
        child.kill()
    with hold(folder, take_over=False):
        assert not old.is_held()
        assert not storage.exists(old.fence)


def test_a_process_id_that_was_used_again_holds_nothing(folder):
    assert plant(folder, started=1).holder.is_known_dead()


def test_a_holder_on_another_machine_yields_only_to_take_over(folder):
    old = plant(folder, host="far+away/host", started=1)
    refusal = pytest.raises(errors.InputError, match=r"on far\+away/host")
    with refusal, hold(folder, take_over=False):
        pass
    with hold(folder, take_over=True):
        assert not storage.exists(old.fence)
