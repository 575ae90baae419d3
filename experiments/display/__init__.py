"""How results are shown: in the terminal, in sentences, in figures and on a page."""
