import io

from secondthoughts.experiments.display.terminal import show


def test_a_character_that_the_output_cannot_encode_is_spelt_out(monkeypatch):
    monkeypatch.setattr("sys.stdout", ascii_only := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    show("\N{MINUS SIGN}3")
    assert ascii_only.buffer.getvalue().strip() == rb"\u22123"
