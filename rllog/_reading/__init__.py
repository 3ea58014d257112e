"""Reading runs back, whichever tool wrote them. It needs to know the format, and not the writer.

`finding` tells which folders are runs, and what each file in them is. A reader in `formats` turns a
file into `contents`, and `assembling` lays those together into runs. `info` and `overview` sum a
run up. `stored_run` is the face that users see of all this.
"""
