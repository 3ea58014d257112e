"""rllog beside its peers. Run `make bench`."""
