"""`train`: the front end's models and the scorers' backgrounds."""
