"""The helper process, which keeps local folders level with a bucket. Nothing imports it.

Four rules make that safe against a kill, an outage or a rival at any moment:

1. An object is written once, under a name of its own. Only the manifest is ever replaced.
2. The manifest is written last, and only if it is still the one that was read. That is a commit.
3. A commit describes the folder in a state that a kill could have left: see `picture.py`.
4. An object is deleted only after a commit that does not name it, and if it was written for that
   commit or an earlier one. No later commit can name it. A reader that misses one starts again.
"""
