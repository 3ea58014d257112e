"""The kinds of record, their tallies, and the encoding of media. Both wings use them."""
