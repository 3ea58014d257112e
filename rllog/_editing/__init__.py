"""Changing a stored run: adding results, tags and notes, forking it, and freeing its space.

It lies above both wings, as it has to know a run as a reader does, and write as a writer does.
"""
