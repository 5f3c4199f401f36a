import threading

from bsviz_kernels.child import Child

ECHO = """
from bsviz_kernels.child import connect

requests, reply = connect()
for request in requests:
    reply(request.name)
"""


class UnpicklingThread:
    def __reduce__(self):
        return threading.current_thread, ()


def test_a_child_unpickles_in_its_main_thread_so_that_imports_cannot_race(tmp_path, monkeypatch):
    (tmp_path / "echo_name.py").write_text(ECHO)
    monkeypatch.syspath_prepend(tmp_path)
    child = Child("echo_name")
    try:
        child.send(UnpicklingThread())
        assert child.receive() == "MainThread"
    finally:
        child.kill()
