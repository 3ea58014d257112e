"""A log call's values, checked and copied. Errors here say what came and what is accepted."""
