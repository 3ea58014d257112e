"""Users' values to clean ones. Errors here say what came and what is accepted."""
