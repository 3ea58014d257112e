"""`rllog view`: a live page for a folder of runs.

`static/` is the page. It asks questions, which `server.py` carries and `viewer.py` answers, and
whose answers `snapshot.py` can write down in advance. `sweep.py` follows the runs on disk. Every
group, band and score is worked out by `analysis`, so that the page agrees with a paper's figures.
"""
