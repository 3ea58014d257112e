"""Where this user's system wants rllog to keep its caches."""

from pathlib import Path


def user_cache_folder() -> Path:
    """rllog's folder among the user's caches, which may not exist yet.

    Raises:
        FileNotFoundError: The user has no home.
    """
    from platformdirs import user_cache_path  # Most programs never ask.

    try:
        if (folder := user_cache_path("rllog", appauthor=False)).is_absolute():
            return folder
    except RuntimeError:  # Earlier versions leave the `~` in the path instead.
        pass
    raise FileNotFoundError("This user has no home folder to keep a cache in.")
