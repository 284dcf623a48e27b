import signal

import pytest

from relest.io.backends.connection import quote_literal
from relest.io.workspace import Workspace


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_interrupt_stops_the_query_and_removes_temporary_files():
    previous_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), Workspace() as workspace:
            workspace.database.execute("SELECT 1")
            directory = workspace.create_temp_path().parent
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            workspace.database.materialize_query("SELECT max(hash(range)) FROM range(1000000000)")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
    assert not directory.exists()


@pytest.mark.parametrize("text", ["it's", "'); SELECT 1; --", "a\0b", "\\'", ""])
def test_quoted_literal_round_trips(text):
    with Workspace() as workspace:
        assert workspace.database.execute(f"SELECT {quote_literal(text)}").fetchall() == [(text,)]
