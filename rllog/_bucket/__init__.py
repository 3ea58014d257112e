"""A program's side of buckets: which local folder stands for a URL, and what to ask the helper.

All of rllog works on local folders. A helper process, `_mirror/`, keeps them level with the bucket.
"""
