"""`compare`: one report across runs, with the paper's figures beside them."""
