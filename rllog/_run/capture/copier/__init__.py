"""The copier: a small process that passes output on to where it was going, and keeps it in files.

A thread could not do this. It would die with a segfault before it had passed on the last words, and
a C call that prints much while it holds the GIL would wait for it for ever. The copier uses only
the standard library, so that it starts quickly and stays small.
"""
