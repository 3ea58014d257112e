"""What the store and the event files share: a run folder's layout, and append-only files."""
