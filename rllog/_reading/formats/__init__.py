"""A reader for each form in which runs lie on disk. Each returns plain `Contents`.

`sheet` and `grid` split a table's text into cells for the others. A new tool's format gets a module
here, a mark that `finding.files_in` knows it by, and a call in `assembling`.
"""
