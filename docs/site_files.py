"""A MkDocs hook that lays the site out as the repository is, so that a link works in both."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent
PUBLISHED = ("README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md", "docs/images/*")
EXAMPLES = ("examples/**/*.py", "examples/**/*.toml", "examples/**/*.yaml")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Keep the theme's files, and give ours their paths from the root instead of from docs/."""
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = [path for pattern in PUBLISHED + EXAMPLES for path in sorted(ROOT.glob(pattern))]
    ours = [
        File(str(path.relative_to(ROOT)), str(ROOT), config.site_dir, config.use_directory_urls)
        for path in paths
    ]
    return Files(theme + ours)
