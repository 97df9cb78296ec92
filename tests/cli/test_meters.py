from rich.console import Console

from earwitness.cli.meters import Board


def screen(*metas):
    board, console = Board(), Console(width=80, height=24)
    score = {"speaker": "alice", "llr": 6.5, "speech_s": 9, "state": "accepted"}
    board.reset([{"stream": f"run-{at}", "source": "any", "meta": meta} | score for at, meta in enumerate(metas, 1)])
    with console.capture() as capture:
        console.print(board)
    return capture.get()


def test_a_narrow_terminal_shows_who_is_calling():
    shown = screen({"sender": "192.0.2.10:37173"}, {"path": "/a/very/long/way/down/to/the/call.wav"})
    assert "1 192.0.2.10:37173" in shown
    assert "2 call.wav" in shown


def test_a_long_label_gives_way_to_the_score():
    _, row = screen({"call_id": "x" * 200}).strip().splitlines()
    assert row.split()[-2:] == ["+6.5", "accepted"]


def test_an_idle_daemon_says_so():
    assert "No stream is open" in screen()
